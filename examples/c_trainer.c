/* Reads two epochs of pictures and labels from C, with a restart from a checkpoint between them.
 *
 *   cc examples/c_trainer.c $(python capi/build.py build/capi) -o build/c_trainer
 *   build/c_trainer 'data/train-{0000..0009}.tar'
 */
#include <stdio.h>
#include <stdlib.h>

#include <streamloader.h>

enum { kBatchSize = 8 };

static const char kPipeline[] =
    "{\"version\": 2, \"dataset\": \"%s\", \"batch_size\": %d, \"shuffle\": true, \"fields\": {"
    "  \"image\": {\"type\": \"Image\", \"extension\": \"jpg\", \"size\": 32, \"flip\": 0.5},"
    "  \"label\": {\"type\": \"Int\", \"extension\": \"cls\"}}}";

static sl_status check(sl_status status) {
  if (status < 0) {
    fprintf(stderr, "%s\n", sl_last_error());
    exit(EXIT_FAILURE);
  }
  return status;
}

static void train_one_epoch(sl_loader* loader) {
  const sl_batch* batch;
  while (check(sl_next(loader, &batch)) != SL_END) {
    /* A trainer would start its kernels on image->data, on a GPU if image->device says so. */
    const sl_array* image = &sl_find(batch, "image")->array;
    int64_t labels[kBatchSize];
    check(sl_copy(batch, "label", labels, sizeof labels, SL_HOST, NULL, 0));

    printf("%s", image->dtype);
    for (int axis = 0; axis < image->ndim; ++axis) printf("[%lld]", (long long)image->shape[axis]);
    printf(" on device %d, labels:", image->device);
    for (int64_t i = 0; i < image->shape[0]; ++i) printf(" %lld", (long long)labels[i]);
    printf("\n");
    sl_release(batch);
  }
}

int main(int argc, char** argv) {
  char json[4096];
  if (argc != 2 ||
      snprintf(json, sizeof json, kPipeline, argv[1], kBatchSize) >= (int)sizeof json) {
    fprintf(stderr, "Usage: %s SHARDS\n", argv[0]);
    return EXIT_FAILURE;
  }
  sl_loader* loader;
  char* checkpoint;
  check(sl_create(json, 0, &loader));
  train_one_epoch(loader);
  check(sl_save_state(loader, &checkpoint));
  sl_delete(loader);

  check(sl_create(json, 0, &loader));
  check(sl_load_state(loader, checkpoint));
  free(checkpoint);
  train_one_epoch(loader);
  sl_delete(loader);
  return EXIT_SUCCESS;
}
