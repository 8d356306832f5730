// Predicts a macroblock from the samples above and to its left, and adds its residuals
// (RFC 6386, section 12). A whole warp works on it.
#pragma once
#include "macroblock.cuh"

namespace vp8 {

// A macroblock's square in one plane.
struct Square {
  Samples samples;
  int left, top;

  __device__ Square(Samples samples, int x, int y)
      : samples(samples), left(x * samples.side), top(y * samples.side) {}

  __device__ int around(int x, int y) const { return samples.around(left + x, top + y); }

  // `blocks` are the residuals of this plane.
  __device__ void put(int x, int y, int predicted, const short (*blocks)[AREA]) const {
    const short* const block = blocks[y / SIDE * (samples.side / SIDE) + x / SIDE];
    samples.at(left + x, top + y) = clamp(predicted + block[y % SIDE * SIDE + x % SIDE], 0, 255);
  }

  // Of the samples that border on it inside the image.
  __device__ int mean() const {
    const int count = samples.side * ((top > 0) + (left > 0));
    int sum = count / 2;
    for (int i = 0; i < samples.side; i++) {
      sum += (top ? around(i, -1) : 0) + (left ? around(-1, i) : 0);
    }
    return count ? sum / count : 128;
  }
};

__device__ inline void predict_whole(Square square, Mode mode, const short (*blocks)[AREA]) {
  const int side = square.samples.side, lane = threadIdx.x % WARP_THREADS, x = lane % side;
  const int above = square.around(x, -1), corner = square.around(-1, -1);
  const int same = mode == FLAT ? square.mean() : above;
  for (int y = lane / side; y < side; y += WARP_THREADS / side) {
    const int beside = square.around(-1, y);
    const int predicted = mode == TRUE_MOTION  ? clamp(above + beside - corner, 0, 255)
                          : mode == HORIZONTAL ? beside
                                               : same;
    square.put(x, y, predicted, blocks);
  }
}

// The samples that border on a block, in one line: -4 to -1 up its left side, 0 at its corner, and
// 1 to 8 along its top and on to the right.
struct Border {
  Square square;
  int left, top;  // of the block, in the square

  __device__ int at(int place) const {
    place = clamp(place, -SIDE, 2 * SIDE);
    const int x = left - 1 + max(place, 0), y = top - 1 - min(place, 0);
    // The macroblock to the right is still to come, so the row above that stands in.
    return square.around(x, x < LUMA_SIDE ? y : -1);
  }

  // On a sample, which is smoothed with its neighbours, or between two.
  __device__ int at_half(int halves) const {
    const int place = halves >> 1, here = at(place), next = at(place + 1), last = at(place - 1);
    return halves & 1 ? (here + next + 1) >> 1 : (last + 2 * here + next + 2) >> 2;
  }
};

// Where the line through a sample meets the border, in half samples, for a mode with a direction.
__device__ inline int source_of(Mode mode, int x, int y) {
  const auto steeply = [](int along, int down) {
    const int halves = 2 * along - down + 1;
    return halves < 0 ? 2 * halves : halves;
  };
  switch (mode) {
    case VERTICAL:
      return 2 * (x + 1);
    case HORIZONTAL:
      return -2 * (y + 1);
    case DOWN_RIGHT:
      return 2 * (x - y);
    case DOWN_LEFT:
      return 2 * (x + y + 2);
    case VERTICAL_RIGHT:
      return steeply(x, y);
    case HORIZONTAL_DOWN:
      return -steeply(y, x);
    case VERTICAL_LEFT:
      return x == 3 && y >= 2 ? 2 * (y + 4) : 2 * x + y + 3;
    default:
      return -(2 * y + x + 3);
  }
}

__device__ inline int predict_in_block(const Border& border, Mode mode, int x, int y) {
  if (mode == TRUE_MOTION)
    return clamp(border.at(x + 1) + border.at(-y - 1) - border.at(0), 0, 255);
  if (mode != FLAT) return border.at_half(source_of(mode, x, y));
  int sum = SIDE;
  for (int i = 1; i <= SIDE; i++) sum += border.at(i) + border.at(-i);
  return sum / (2 * SIDE);
}

// Each row of blocks stays two behind the one above, so at most two are under way: half a warp
// each.
__device__ inline void predict_split(Square square, const Macroblock& own) {
  constexpr int BLOCKS = LUMA_SIDE / SIDE, STEPS = BLOCKS + 2 * (BLOCKS - 1);
  const int lane = threadIdx.x % WARP_THREADS, x = lane % SIDE, y = lane % AREA / SIDE;
  for (int step = 0; step < STEPS; step++) {
    const int row = step / 2 - lane / AREA, column = step - 2 * row;
    if (row >= 0 && row < BLOCKS) {
      const Border border{square, SIDE * column, SIDE * row};
      const int predicted = predict_in_block(border, own.modes[BLOCKS * row + column], x, y);
      square.put(border.left + x, border.top + y, predicted, own.blocks);
    }
    __syncwarp();
  }
}

__device__ inline void predict(const Job& job, const Header& header, const Macroblock& own, int x,
                               int y) {
  const auto square = [&](int plane) { return Square(Samples(job, header, plane), x, y); };
  predict_whole(square(1), own.chroma_mode, own.blocks + FIRST_BLUE);
  predict_whole(square(2), own.chroma_mode, own.blocks + FIRST_RED);
  if (own.is_split) {
    predict_split(square(0), own);
  } else {
    predict_whole(square(0), own.modes[0], own.blocks);
  }
}

}  // namespace vp8
