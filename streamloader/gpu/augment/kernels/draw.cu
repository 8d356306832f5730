// Draws each image's steps. The choice is that of augment/drawing.py, number for number: a test
// holds them together. Sines and the like come in the recipe's tables, as the host worked them out.
#include "../../device/random.cuh"
#include "records.cuh"

namespace augment {

struct Draws {
  u64 seed;
  int counter = FIRST_DRAW;

  __device__ double next() { return uniform(seed, counter++); }
};

// The parts of a warp that have been drawn so far.
struct Motion {
  double a = 1, b = 0, d = 0, e = 1, x = 0, y = 0;

  __device__ void multiply(const double* by) {
    *this = {a * by[0] + b * by[2],
             a * by[1] + b * by[3],
             d * by[0] + e * by[2],
             d * by[1] + e * by[3],
             x,
             y};
  }

  __device__ void shift(const double* by, int width, int height) {
    double pixels = by[1] + by[2] * (by[0] ? height : width);
    if (by[3] != UNROUNDED) pixels = by[3] == TRUNCATED ? trunc(pixels) : rint(pixels);
    (by[0] ? y : x) = pixels;
  }

  __device__ void finish(double* warp, int width, int height) {
    const double centre_x = warp[0] + warp[2] * width, centre_y = warp[1] + warp[2] * height;
    const double from_x = -centre_x - x, from_y = -centre_y - y;
    warp[0] = a;
    warp[1] = b;
    warp[2] = a * from_x + b * from_y + centre_x;
    warp[3] = d;
    warp[4] = e;
    warp[5] = d * from_x + e * from_y + centre_y;
    *this = {};
  }
};

// torchvision's RandomErasing. False if no box fits.
__device__ inline bool place_box(double* erase, Draws& draws, int width, int height) {
  for (int attempt = 0; attempt < ERASE_ATTEMPTS; attempt++) {
    const double area = (i64)width * height * (erase[0] + draws.next() * (erase[1] - erase[0]));
    const double ratio = erase[2] * exp(draws.next() * erase[3]);
    const double down = rint(sqrt(area * ratio)), across = rint(sqrt(area / ratio));
    if (down < height && across < width) {
      erase[0] = floor(draws.next() * (width - across + 1));
      erase[1] = floor(draws.next() * (height - down + 1));
      erase[2] = across;
      erase[3] = down;
      if (erase[7]) erase[7] = draws.next() * 0x1p53 + 1;
      return true;
    }
  }
  return false;
}

__device__ inline void draw(Step* out, u64 seed, int width, int height, const Branch* branches,
                            i64 fork, const Step* steps) {
  Draws draws{seed};
  Motion motion;
  while (fork != NO_FORK) {
    const double number = draws.next();
    const Branch* branch = branches + fork;
    while (number >= branch->until) branch++;
    fork = branch->next;
    if (!branch->count) continue;
    Step step = steps[branch->first + (i64)(number * branch->count)];
    if (step.kind == LINEAR) {
      motion.multiply(step.values);
    } else if (step.kind == SHIFT) {
      motion.shift(step.values, width, height);
    } else if (step.kind != ERASE || place_box(step.values, draws, width, height)) {
      if (step.kind == WARP) motion.finish(step.values, width, height);
      *out++ = step;
    }
  }
  out->kind = END;
}

}  // namespace augment

// One thread a view, which gets `room` steps of `drawn`. It also sets run_steps' counter.
extern "C" __global__ void draw_steps(i64 count, i64 views, const i64* sizes, i64 size_step,
                                      augment::Step* drawn, i64 room, u32* taken, const u64* seeds,
                                      const augment::Branch* branches, i64 start,
                                      const augment::Step* steps) {
  const int image = blockIdx.x * blockDim.x + threadIdx.x;
  if (image == 0) *taken = 0;
  if (image >= count) return;
  const i64* const size = sizes + image / views * size_step;
  const u64 seed = view_seed(seeds[image / views], image % views);
  augment::draw(drawn + image * room, seed, size[0], size[1], branches, start, steps);
}
