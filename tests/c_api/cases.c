/* Usage: cases NAME JSON. Each case checks itself, and may print what Python should check. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <streamloader.h>

#define CHECK(condition)                                                          \
  if (!(condition)) {                                                             \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, sl_last_error()); \
    _exit(1);                                                                     \
  }
#define OK(call) CHECK((call) == SL_OK)
#define FAILS(call, words) CHECK((call) == SL_ERROR && strstr(sl_last_error(), words))

enum { kRows = 4, kFillMicroseconds = 200000 };

static const char* json;

static sl_loader* create(void) {
  sl_loader* loader;
  OK(sl_create(json, SL_TRUST, &loader));
  return loader;
}

static const sl_batch* next(sl_loader* loader) {
  const sl_batch* batch;
  OK(sl_next(loader, &batch));
  return batch;
}

static int64_t first_label(const sl_batch* batch) {
  int64_t labels[kRows];
  OK(sl_copy(batch, "label", labels, sizeof labels, SL_HOST, NULL, 0));
  return labels[0];
}

static int64_t next_label(sl_loader* loader) {
  const sl_batch* batch = next(loader);
  int64_t label = first_label(batch);
  sl_release(batch);
  return label;
}

static int count_threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) ++count;
  closedir(tasks);
  return count;
}

/* A thread that has been joined may take a moment more to leave the list. */
static void check_alone(void) {
  for (int tries = 0; tries < 200 && count_threads() > 1; ++tries) usleep(10000);
  CHECK(count_threads() == 1);
}

static void print_array(const sl_array* array) {
  printf("[\"%s\", %d, [", array->dtype, array->device);
  for (int i = 0; i < array->ndim; ++i) printf("%s%lld", i ? "," : "", (long long)array->shape[i]);
  printf(array->data ? "], \"" : "], null]");
  for (size_t i = 0; i < array->size; ++i) printf("%02x", ((const uint8_t*)array->data)[i]);
  if (array->data) printf("\"]");
}

/* Prints each batch of an epoch as a line of JSON, after the loader is gone. */
static void dump(void) {
  sl_loader* loader = create();
  const sl_batch* batches[16];
  int64_t count = 0, length;
  while (sl_next(loader, &batches[count]) == SL_OK) ++count;
  OK(sl_length(loader, &length));
  CHECK(count == length && batches[count] == NULL);
  sl_delete(loader);
  for (int64_t n = 0; n < count; ++n) {
    for (size_t i = 0; i < batches[n]->count; ++i) {
      const sl_output* output = &batches[n]->outputs[i];
      CHECK(sl_find(batches[n], output->name) == output);
      printf("%s\"%s\": [", i ? "], " : "{", output->name);
      print_array(&output->array);
      for (int64_t row = 0; output->list && row < output->array.shape[0]; ++row) {
        printf(", ");
        print_array(&output->list[row]);
      }
    }
    printf("]}\n");
    sl_release(batches[n]);
  }
}

static void copies(void) {
  sl_loader* loader = create();
  const sl_batch* batch = next(loader);
  const sl_array* image = &sl_find(batch, "image")->array;
  size_t each = image->size / kRows, sizes[kRows];
  char *whole = malloc(image->size), *apart = malloc(image->size);
  void* places[kRows];
  for (int i = 0; i < kRows; ++i) places[i] = apart + (kRows - 1 - i) * each, sizes[i] = each;
  OK(sl_copy(batch, "image", whole, image->size, SL_HOST, NULL, 0));
  OK(sl_copy_samples(batch, "image", places, sizes, kRows, SL_HOST, NULL, SL_NON_BLOCKING));
  CHECK(memcmp(whole, image->data, image->size) == 0);
  for (int i = 0; i < kRows; ++i) CHECK(memcmp(places[i], whole + i * each, each) == 0);
  OK(sl_copy_samples(batch, "__key__", places, sizes, kRows, SL_HOST, NULL, 0));
  CHECK(memcmp(places[3], "000003", 6) == 0);
  CHECK(strcmp(sl_find(batch, "__key__")->list[2].data, "000002") == 0);
  OK(sl_copy_samples(batch, "label", places, sizes, kRows, SL_HOST, NULL, 0));
  CHECK(*(int64_t*)places[3] == 3);
  OK(sl_record_stream(batch, NULL));

  FAILS(sl_copy(batch, "image", whole, image->size - 1, SL_HOST, NULL, 0), "destination has");
  FAILS(sl_copy(batch, "image", NULL, image->size, SL_HOST, NULL, 0), "NULL");
  FAILS(sl_copy(batch, "imag", whole, image->size, SL_HOST, NULL, 0), "only image, label");
  FAILS(sl_copy(batch, "__key__", whole, image->size, SL_HOST, NULL, 0), "sl_copy_samples");
  FAILS(sl_copy_samples(batch, "image", places, sizes, 3, SL_HOST, NULL, 0), "has 4 samples");
  FAILS(sl_copy(NULL, "image", whole, image->size, SL_HOST, NULL, 0), "batch is NULL");
  CHECK(sl_find(batch, "imag") == NULL);
  sl_release(batch);
  sl_delete(loader);
}

static void states(void) {
  sl_loader *loader = create(), *resumed = create();
  char* state;
  int64_t first = next_label(loader);
  OK(sl_save_state(loader, &state));
  int64_t second = next_label(loader);
  OK(sl_load_state(resumed, state));
  CHECK(next_label(resumed) == second);
  OK(sl_load_state(loader, state));
  CHECK(next_label(loader) == second);
  OK(sl_set_epoch(loader, 0));
  CHECK(next_label(loader) == first && first != second);
  FAILS(sl_load_state(loader, "{"), "not JSON");
  FAILS(sl_load_state(loader, "{}"), "not a loader's state");
  FAILS(sl_set_epoch(loader, -1), "at least 0");
  CHECK(next_label(loader) == second);
  free(state);
}

static void delete_after_create(void) {
  for (int i = 0; i < 5; ++i) sl_delete(create());
  check_alone();
}

static void delete_with_full_queue(void) {
  sl_loader* loader = create();
  const sl_batch* batch = next(loader);
  usleep(kFillMicroseconds);
  sl_delete(loader);
  check_alone();
  CHECK(first_label(batch) == 0);
  sl_release(batch);
  sl_delete(loader);
  sl_delete(NULL);
  sl_release(NULL);
  FAILS(sl_next(loader, &batch), "has been deleted");
}

static void exit_without_delete(void) {
  atexit(check_alone); /* added first, so it runs last */
  next(create());
  usleep(kFillMicroseconds);
  next(create());
}

static void* create_and_read(void* loader) {
  CHECK(next_label(*(sl_loader**)loader = create()) == 0);
  FAILS(sl_set_epoch(NULL, 0), "NULL");
  return NULL;
}

static void* read_one(void* loader) { return (void*)(intptr_t)next_label(loader); }

static void threads(void) {
  sl_loader* loader;
  pthread_t one, other;
  void *a, *b;
  pthread_create(&one, NULL, create_and_read, &loader); /* Python starts on a thread that ends */
  pthread_join(one, NULL);
  CHECK(strcmp(sl_last_error(), "") == 0);
  pthread_create(&one, NULL, read_one, loader);
  pthread_create(&other, NULL, read_one, loader);
  pthread_join(one, &a);
  pthread_join(other, &b);
  CHECK(a != b && (intptr_t)a + (intptr_t)b == 4 + 8 && next_label(loader) == 12);
  sl_delete(loader);
}

static void* wait_in_vain(void* loader) {
  const sl_batch* batch;
  CHECK(sl_next(loader, &batch) == SL_ERROR);
  CHECK(strstr(sl_last_error(), "closed") || strstr(sl_last_error(), "deleted"));
  return NULL;
}

static void delete_while_waiting(void) {
  sl_loader* loader = create();
  pthread_t waiter;
  pthread_create(&waiter, NULL, wait_in_vain, loader);
  usleep(kFillMicroseconds);
  sl_delete(loader);
  pthread_join(waiter, NULL);
}

static void good_guest(void) {
  struct sigaction action;
  signal(SIGINT, SIG_DFL);
  sl_loader* loader = create();
  next(loader);
  sigaction(SIGINT, NULL, &action);
  CHECK(action.sa_handler == SIG_DFL && strcmp(setlocale(LC_ALL, NULL), "C") == 0);
  int status;
  if (fork() == 0) {
    FAILS(sl_set_epoch(loader, 0), "after a fork");
    exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0 && next_label(loader) == 4);
}

/* Prints the batches before the first failure, its status and its message. */
static void failure(unsigned flags) {
  sl_loader* loader;
  const sl_batch* batch;
  int count = 0;
  sl_status status = sl_create(json, flags, &loader);
  CHECK((status == SL_OK) == (loader != NULL));
  while (status == SL_OK && (status = sl_next(loader, &batch)) == SL_OK) ++count;
  printf("%d %d %s", count, status, sl_last_error());
  CHECK(sl_create(NULL, 0, &loader) == SL_ERROR);
  FAILS(sl_next(loader, NULL), "NULL");
}

static void untrusted(void) { failure(0); }
static void trusted(void) { failure(SL_TRUST); }

#include "gpu_cases.h"

int main(int argc, char** argv) {
  CHECK(argc == 3);
  json = argv[2];
#define CASE(name) \
  if (strcmp(argv[1], #name) == 0) return name(), 0
  CASE(dump);
  CASE(copies);
  CASE(states);
  CASE(delete_after_create);
  CASE(delete_with_full_queue);
  CASE(exit_without_delete);
  CASE(threads);
  CASE(delete_while_waiting);
  CASE(good_guest);
  CASE(untrusted);
  CASE(trusted);
  CASE(device_pointers);
  CASE(copy_on_late_stream);
  CASE(read_on_late_stream);
  CASE(exit_on_gpu);
  return 2;
}
