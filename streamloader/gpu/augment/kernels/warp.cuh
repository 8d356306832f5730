// Pillow's affine transform. Its matrix takes a place in the output to one in the input.
#pragma once
#include "canvas.cuh"

namespace augment {

struct Matrix {
  double a, b, c, d, e, f;
};

__device__ inline bool is_inside(const Canvas& canvas, double x, double y) {
  return x >= 0 && x < canvas.width && y >= 0 && y < canvas.height;
}

// Whether Pillow's nearest pixels are those that numbers with 16 bits after the point give.
__device__ inline bool is_fixed_point(const Canvas& canvas, const Matrix& m) {
  for (int corner = 0; corner < 4; corner++) {
    const int x = corner % 2 * canvas.width, y = corner / 2 * canvas.height;
    if (!(fabs(x * m.a + y * m.b + m.c) < 32768 && fabs(x * m.d + y * m.e + m.f) < 32768)) {
      return false;
    }
  }
  return m.b || m.d || (m.a == 1 && m.e == 1 && m.c == floor(m.c) && m.f == floor(m.f));
}

__device__ inline void nearest_in_fixed_point(Canvas& canvas, const Matrix& m, u32 fill) {
  const auto fixed = [](double value) { return (u32)(i64)floor(value * 65536 + 0.5); };
  const u32 a = fixed(m.a), b = fixed(m.b), c = fixed(m.c + m.a * 0.5 + m.b * 0.5);
  const u32 d = fixed(m.d), e = fixed(m.e), f = fixed(m.f + m.d * 0.5 + m.e * 0.5);
  canvas.redraw([&](int x, int y) {
    const u32 column = (int)(c + x * a + y * b) >> 16, row = (int)(f + x * d + y * e) >> 16;
    return column < (u32)canvas.width && row < (u32)canvas.height ? canvas.at(column, row) : fill;
  });
}

// Elsewhere Pillow adds up steps, and their rounding decides ties. So a thread takes a whole row.
__device__ inline void nearest_by_sums(Canvas& canvas, const Matrix& m, u32 fill) {
  double row_x = m.c + m.b * 0.5 + m.a * 0.5, row_y = m.f + m.e * 0.5 + m.d * 0.5;
  for (int row = threadIdx.x, reached = 0; row < canvas.height; row += blockDim.x) {
    for (; reached < row; reached++) row_x += m.b, row_y += m.e;
    double x = row_x, y = row_y;
    for (int column = 0; column < canvas.width; column++, x += m.a, y += m.d) {
      canvas.spare[row * canvas.width + column] = is_inside(canvas, x, y) ? canvas.at(x, y) : fill;
    }
  }
  __syncthreads();
  canvas.swap();
}

template <typename T>
__device__ inline double between(const T (&taps)[2], double t) {
  return taps[0] + (taps[1] - taps[0]) * t;
}

template <typename T>
__device__ inline double between(const T (&taps)[4], double t) {
  const T a = taps[0], b = taps[1], c = taps[2], d = taps[3];
  return b + t * ((c - a) + t * ((2 * (a - b) + c - d) + t * (b - a - c + d)));
}

template <int TAPS>
__device__ inline void interpolate(Canvas& canvas, const Matrix& m, u32 fill) {
  for (u32 i = threadIdx.x; i < (u32)canvas.count(); i += blockDim.x) {
    const double out_x = i % (u32)canvas.width + 0.5, out_y = i / (u32)canvas.width + 0.5;
    const double x = m.a * out_x + m.b * out_y + m.c, y = m.d * out_x + m.e * out_y + m.f;
    u32 pixel = fill;
    if (is_inside(canvas, x, y)) {
      const double left = floor(x - 0.5), top = floor(y - 0.5);
      u32 near[TAPS][TAPS];
#pragma unroll
      for (int n = 0; n < TAPS * TAPS; n++) {
        const int column = (int)left + 1 - TAPS / 2 + n % TAPS;
        const int row = (int)top + 1 - TAPS / 2 + n / TAPS;
        near[n / TAPS][n % TAPS] =
            canvas.at(clamped(column, canvas.width - 1), clamped(row, canvas.height - 1));
      }
      pixel = 0;
#pragma unroll 1
      for (int c = 0; c < 3; c++) {
        double rows[TAPS];
#pragma unroll
        for (int row = 0; row < TAPS; row++) {
          int levels[TAPS];
#pragma unroll
          for (int n = 0; n < TAPS; n++) levels[n] = level(near[row][n], c);
          rows[row] = between(levels, x - 0.5 - left);
        }
        pixel |= clamped(between(rows, y - 0.5 - top), 255) << 8 * c;
      }
    }
    canvas.spare[i] = pixel;
  }
  __syncthreads();
  canvas.swap();
}

// A `radius` of 0 takes the nearest pixel, 1 is bilinear and 2 is bicubic.
__device__ inline void warp(Canvas& canvas, const Matrix& matrix, int radius, u32 fill) {
  if (radius == 2) {
    interpolate<4>(canvas, matrix, fill);
  } else if (radius == 1) {
    interpolate<2>(canvas, matrix, fill);
  } else if (is_fixed_point(canvas, matrix)) {
    nearest_in_fixed_point(canvas, matrix, fill);
  } else {
    nearest_by_sums(canvas, matrix, fill);
  }
}

}  // namespace augment
