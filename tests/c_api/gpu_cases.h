/* Part of cases.c. It finds the CUDA driver as it runs, so it needs no toolkit to compile. */

enum { kBatches = 24, kNonBlockingStream = 1, kLateMicroseconds = 500000 };

static int (*device_malloc)(void**, size_t);
static int (*copy_async)(void*, const void*, size_t, void*);
static int (*copy_to_host)(void*, const void*, size_t);
static int (*create_stream)(void**, unsigned);
static int (*synchronize)(void*);
static int (*launch_on_host)(void*, void (*)(void*), void*);

static void* driver(const char* name) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function;
}

static void start_cuda(void) {
  void* context;
  CHECK(((int (*)(unsigned))driver("cuInit"))(0) == 0);
  CHECK(((int (*)(void**, int))driver("cuDevicePrimaryCtxRetain"))(&context, 0) == 0);
  CHECK(((int (*)(void*))driver("cuCtxSetCurrent"))(context) == 0);
  device_malloc = driver("cuMemAlloc_v2");
  copy_async = driver("cuMemcpyDtoDAsync_v2");
  copy_to_host = driver("cuMemcpyDtoH_v2");
  create_stream = driver("cuStreamCreate");
  synchronize = driver("cuStreamSynchronize");
  launch_on_host = driver("cuLaunchHostFunc");
}

static void print_device_memory(const void* data, size_t size) {
  uint8_t* host = malloc(size);
  CHECK(copy_to_host(host, data, size) == 0);
  for (size_t i = 0; i < size; ++i) printf("%02x", host[i]);
  printf("\n");
  free(host);
}

/* Prints the first batch's images as read in place, then copied sample by sample; then a key. */
static void device_pointers(void) {
  start_cuda();
  sl_loader* loader = create();
  const sl_batch* batch = next(loader);
  const sl_array* image = &sl_find(batch, "image")->array;
  CHECK(image->device == 0 && sl_find(batch, "label")->array.device == 0);
  CHECK(sl_find(batch, "__key__")->list[0].device == SL_HOST && first_label(batch) == 0);
  void *memory, *stream, *places[kRows];
  size_t sizes[kRows];
  CHECK(device_malloc(&memory, image->size) == 0 &&
        create_stream(&stream, kNonBlockingStream) == 0);
  for (int i = 0; i < kRows; ++i) {
    sizes[i] = image->size / kRows;
    places[i] = (char*)memory + i * sizes[i];
  }
  sl_delete(loader);
  print_device_memory(image->data, image->size);
  OK(sl_copy_samples(batch, "image", places, sizes, kRows, 0, stream, 0));
  print_device_memory(memory, image->size);
  OK(sl_copy_samples(batch, "__key__", places, sizes, kRows, 0, stream, 0));
  print_device_memory(places[3], 6);
  sl_release(batch);
}

static void stall(void* unused) { (void)unused, usleep(kLateMicroseconds); }

/* Releases each batch while the stream that reads it is still stalled, and prints what it read. */
static void use_late_stream(int by_copy) {
  start_cuda();
  sl_loader* loader = create();
  const sl_batch* batch = next(loader);
  size_t size = sl_find(batch, "image")->array.size;
  void *memory, *stream;
  CHECK(device_malloc(&memory, kBatches * size) == 0);
  CHECK(create_stream(&stream, kNonBlockingStream) == 0 &&
        launch_on_host(stream, stall, NULL) == 0);
  for (int n = 0; n < kBatches; ++n) {
    if (n) batch = next(loader);
    void* to = (char*)memory + n * size;
    if (by_copy) {
      OK(sl_copy(batch, "image", to, size, 0, stream, SL_NON_BLOCKING));
    } else {
      OK(sl_record_stream(batch, stream));
      CHECK(copy_async(to, sl_find(batch, "image")->array.data, size, stream) == 0);
    }
    sl_release(batch);
  }
  CHECK(synchronize(stream) == 0);
  print_device_memory(memory, kBatches * size);
  sl_delete(loader);
}

static void copy_on_late_stream(void) { use_late_stream(1); }
static void read_on_late_stream(void) { use_late_stream(0); }

static void exit_on_gpu(void) {
  sl_delete(create());
  CHECK(sl_find(next(create()), "image")->array.device == 0);
}
