// The peer of bench/gpu_copies.py: a plain timed cudaMemcpyAsync loop on GPU 0.
//     nvcc -O2 -o memcpy_loop bench/memcpy_loop.cu
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>

static const size_t size_bytes = 256 << 20;

static void check(cudaError_t code)
{
	if (code == cudaSuccess)
		return;
	fprintf(stderr, "memcpy_loop: %s\n", cudaGetErrorString(code));
	exit(1);
}

// By the host's clock, where vmdiag reads the GPU's.
static double gbytes_s(void *to, const void *from, int copies)
{
	check(cudaMemcpy(to, from, size_bytes, cudaMemcpyDefault));
	check(cudaDeviceSynchronize());
	auto start = std::chrono::steady_clock::now();
	for (int i = 0; i < copies; i++)
		check(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault));
	check(cudaDeviceSynchronize());
	std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
	return copies * 1e-9 * size_bytes / took.count();
}

int main()
{
	void *host, *first, *second;

	check(cudaMallocHost(&host, size_bytes));
	check(cudaMalloc(&first, size_bytes));
	check(cudaMalloc(&second, size_bytes));
	memset(host, 0x5a, size_bytes);
	printf("%f\n", gbytes_s(first, host, 40));
	printf("%f\n", gbytes_s(host, first, 40));
	printf("%f\n", 2 * gbytes_s(second, first, 400));
}
