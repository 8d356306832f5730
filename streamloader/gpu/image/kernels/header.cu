// Reads each file's header, whatever its format.
#include "../../jpeg/kernels/header.cuh"
#include "../../png/kernels/header.cuh"
#include "../../webp/kernels/header.cuh"

// One thread an image.
extern "C" __global__ void read_header(const File* files, Header* headers, i64 turns) {
  const File file = files[blockIdx.x];
  Header header{};
  header.status = has_png_signature(file) ? read_png_header(file, turns, header)
                  : has_webp_signature(file)
                      ? read_webp_header(file, turns, header)
                      : read_jpeg_header(file.device, file.size, turns, header);
  headers[blockIdx.x] = header;
}
