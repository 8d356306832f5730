// What Python and the kernels of augmentation pass to each other.
#pragma once
#include "../../device/types.cuh"

namespace augment {

constexpr int STEP_VALUES = 8;
constexpr int FIRST_DRAW = 1024;
constexpr int ERASE_ATTEMPTS = 10;
constexpr int NOISE_BITS = 12;
constexpr int MAX_KERNEL_SIZE = 255;
constexpr int MAX_THREADS = 1024;
constexpr int NO_FORK = -1;

// Beside each are its values in a recipe, and after the arrow those that drawing leaves.
enum Kind {
  END,
  LINEAR,        // a 2 x 2 factor of the next warp's matrix -> no step
  SHIFT,         // the next warp's: axis, pixels, share of the side, Rounding -> no step
  WARP,          // centre's x, y and share of the sides, 3 unused, radius, fill -> matrix, the same
  BRIGHTNESS,    // factor
  CONTRAST,      // factor
  SATURATION,    // factor
  HUE,           // 255ths of a turn
  SHARPNESS,     // factor
  BOX_BLUR,      // sigma
  KERNEL_BLUR,   // sigma, kernel size
  SOLARIZE,      // threshold
  SOLARIZE_ADD,  // what is added to levels under 128
  POSTERIZE,     // bits
  AUTOCONTRAST,  //
  EQUALIZE,      //
  ERASE,         // least and most area, least ratio, log of the ratios' span, 3 values' bits,
          // whether it is noise -> left, top, width, height, the same bits, noise's seed or 0
};

enum Rounding { UNROUNDED, TRUNCATED, ROUNDED };

struct Step {
  i64 kind;
  double values[STEP_VALUES];
};

// A fork is a run of branches. A random number takes the first whose `until` is above it.
struct Branch {
  double until;
  i64 first, count;  // the steps of which that number also picks one, if there are any
  i64 next;          // fork
};

}  // namespace augment
