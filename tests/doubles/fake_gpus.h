/*
 * What the CUDA and NVML doubles share. The environment describes the machine:
 *
 *   VD_FAKE_GPUS=4, or =0000:18:00.0,0000:29:00.0   how many GPUs, or their bus ids (default 2)
 *   VD_FAKE_FAIL=cudaMalloc:2                       this call returns this code
 *   VD_FAKE_HANG=nvmlInit_v2                        this call never returns
 *   VD_FAKE_HANG_LOG=FILE                           each hang adds a line here
 *   VD_FAKE_CRASH=cudaSetDevice                     this call kills the process
 *
 * A setting that each GPU has is a list: VD_FAKE_ECC=0,3 is 0 for GPU 0 and 3 for all later ones.
 */
#ifndef VD_TESTS_DOUBLES_FAKE_GPUS_H
#define VD_TESTS_DOUBLES_FAKE_GPUS_H

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAKE_MAX_GPUS 16

/* The NCCL double advances this clock too. */
struct CUstream_st {
	int device;
	double clock_s;
	const void *last_to, *last_from;
};

/* The list's item for this GPU; the last one stands for the rest. */
static inline const char *fake_item(const char *variable, int gpu)
{
	const char *item = getenv(variable);

	for (int i = 0; item && i < gpu && strchr(item, ','); i++)
		item = strchr(item, ',') + 1;
	return item;
}

static inline double fake_number(const char *variable, int gpu, double otherwise)
{
	const char *item = fake_item(variable, gpu);

	return item ? strtod(item, NULL) : otherwise;
}

static inline bool fake_gpus_are_named(void)
{
	const char *gpus = getenv("VD_FAKE_GPUS");

	return gpus && strchr(gpus, ':');
}

static inline int fake_gpu_count(void)
{
	int count = 1;

	if (!fake_gpus_are_named())
		count = (int)fake_number("VD_FAKE_GPUS", 0, 2);
	else
		for (const char *c = fake_item("VD_FAKE_GPUS", 0); c && *c; c++)
			count += *c == ',';
	return count < FAKE_MAX_GPUS ? count : FAKE_MAX_GPUS;
}

static inline void fake_busid(int gpu, char *busid, size_t size)
{
	const char *item = fake_item("VD_FAKE_GPUS", gpu);

	if (item && fake_gpus_are_named())
		snprintf(busid, size, "%.*s", (int)strcspn(item, ","), item);
	else
		snprintf(busid, size, "0000:%02X:00.0", 0x1a + gpu * 0x0e);
}

static inline bool fake_names_call(const char *variable, const char *call)
{
	const char *value = getenv(variable);

	return value && strcspn(value, ":") == strlen(call) && !strncmp(value, call, strlen(call));
}

static inline void fake_hang(const char *call)
{
	const char *path = getenv("VD_FAKE_HANG_LOG");
	FILE *log = path ? fopen(path, "ae") : NULL;

	if (log) {
		fprintf(log, "%s\n", call);
		fclose(log);
	}
	for (;;)
		pause();
}

static inline int fake_fault(const char *call)
{
	const char *fail = getenv("VD_FAKE_FAIL");

	if (fake_names_call("VD_FAKE_HANG", call))
		fake_hang(call);
	if (fake_names_call("VD_FAKE_CRASH", call))
		raise(SIGKILL);
	if (fail && fake_names_call("VD_FAKE_FAIL", call) && strchr(fail, ':'))
		return (int)strtol(strchr(fail, ':') + 1, NULL, 10);
	return 0;
}

#define RETURN_IF_FAULT()                         \
	do {                                      \
		int code_ = fake_fault(__func__); \
		if (code_)                        \
			return code_;             \
	} while (0)

#endif
