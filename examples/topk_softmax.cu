// The CUDA kernel behind topk_softmax.cpp: one warp for each row, no shared memory, any number of experts.

// Only the two number types come from torch, so that this file compiles in seconds.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <cuda_runtime.h>

#include <climits>
#include <cmath>
#include <cstdint>

namespace {

constexpr int kWarpSize = 32;
constexpr int kRowsPerBlock = 4;
constexpr unsigned kAllLanes = 0xffffffffu;

struct Candidate {
  float key;
  int id;
};

// Experts are ranked by logit, which still tells them apart when their probabilities underflow to 0.
// NaN ranks as -inf and the lower id wins a tie, so that the order is total.
__device__ float rank_key(float logit) { return isnan(logit) ? -INFINITY : logit; }

__device__ bool ranks_before(Candidate a, Candidate b) { return a.key > b.key || (a.key == b.key && a.id < b.id); }

// Both reductions must be called by the whole warp, and leave their result in every lane.
__device__ Candidate warp_best(Candidate mine) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    Candidate other;
    other.key = __shfl_xor_sync(kAllLanes, mine.key, distance);
    other.id = __shfl_xor_sync(kAllLanes, mine.id, distance);
    if (ranks_before(other, mine)) mine = other;
  }
  return mine;
}

__device__ float warp_sum(float mine) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) mine += __shfl_xor_sync(kAllLanes, mine, distance);
  return mine;
}

template <typename Scalar>
__global__ void topk_softmax_kernel(const Scalar* gating, int64_t row_stride, int64_t expert_stride, int64_t rows,
                                    int experts, int k, bool renormalize, bool plant_row_fault, float* weights,
                                    int32_t* ids) {
  const int lane = threadIdx.x % kWarpSize;
  const int64_t row = static_cast<int64_t>(blockIdx.x) * kRowsPerBlock + threadIdx.x / kWarpSize;
  if (row >= rows) return;  // a warp leaves as a whole, so the shuffles below always find all 32 lanes

  // PLANTED FAULT, when asked for: the row index loses its lowest bit, so row 2i+1 reads row 2i.
  const int64_t source_row = plant_row_fault ? row / 2 * 2 : row;
  const Scalar* logits = gating + source_row * row_stride;
  float* row_weights = weights + row * k;
  int32_t* row_ids = ids + row * k;

  // Each round takes the best expert that ranks after the previous winner. Nothing has to be marked as taken,
  // and since k <= experts there is always one left.
  Candidate previous = {INFINITY, -1};  // ranks before every expert
  float largest = 0.0f;
  float partial_total = 0.0f;
  for (int slot = 0; slot < k; ++slot) {
    Candidate best = {-INFINITY, INT_MAX};  // ranks after every expert
    for (int expert = lane; expert < experts; expert += kWarpSize) {
      const Candidate candidate = {rank_key(static_cast<float>(logits[expert * expert_stride])), expert};
      if (ranks_before(previous, candidate) && ranks_before(candidate, best)) best = candidate;
    }
    previous = warp_best(best);
    if (slot == 0) largest = previous.key;
    if (slot % kWarpSize == lane) {
      const float numerator = expf(static_cast<float>(logits[previous.id * expert_stride]) - largest);
      row_weights[slot] = numerator;
      row_ids[slot] = previous.id;
      // Renormalising the top k of a softmax is the same as a softmax over the top k alone.
      if (renormalize) partial_total += numerator;
    }
  }

  if (!renormalize) {
    for (int expert = lane; expert < experts; expert += kWarpSize) {
      partial_total += expf(static_cast<float>(logits[expert * expert_stride]) - largest);
    }
  }
  const float total = warp_sum(partial_total);
  // Each lane divides only the slots that it wrote itself, so no barrier is needed.
  for (int slot = lane; slot < k; slot += kWarpSize) row_weights[slot] /= total;
}

}  // namespace

// Needs rows >= 1 and 1 <= k <= experts. Strides count elements; weights and ids are contiguous [rows, k].
template <typename Scalar>
cudaError_t launch_topk_softmax(const Scalar* gating, int64_t row_stride, int64_t expert_stride, int64_t rows,
                                int experts, int k, bool renormalize, bool plant_row_fault, float* weights,
                                int32_t* ids, cudaStream_t stream) {
  const int64_t blocks = (rows + kRowsPerBlock - 1) / kRowsPerBlock;
  if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  topk_softmax_kernel<Scalar><<<static_cast<unsigned>(blocks), kRowsPerBlock * kWarpSize, 0, stream>>>(
      gating, row_stride, expert_stride, rows, experts, k, renormalize, plant_row_fault, weights, ids);
  return cudaGetLastError();
}

#define INSTANTIATE(Scalar)                                                                                        \
  template cudaError_t launch_topk_softmax<Scalar>(const Scalar*, int64_t, int64_t, int64_t, int, int, bool, bool, \
                                                   float*, int32_t*, cudaStream_t)
INSTANTIATE(float);
INSTANTIATE(c10::Half);
INSTANTIATE(c10::BFloat16);
