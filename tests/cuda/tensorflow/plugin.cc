// Gives the emulated cards to TensorFlow, as a PluggableDevice of type GPU.

#include "tensorflow/c/experimental/stream_executor/stream_executor_internal.h"
#include "tensorflow/core/common_runtime/pluggable_device/pluggable_device_simple_allocator.h"
#include "tests/cuda/tensorflow/cards.h"
#include "tests/cuda/tensorflow/memory.h"

using namespace emulation;

struct SP_Event_st : Mark {};

namespace {

constexpr auto kNothing = [](auto...) {};
constexpr auto kMissing = [](auto...) { Abort("TensorFlow made a call that it does not have"); };

Stream& StreamOf(SP_Stream stream) { return *reinterpret_cast<Stream*>(stream); }

void DescribeMemory(SP_StreamExecutor& calls) {
  calls.allocate = [](auto device, auto bytes, auto, auto block) {
    block->opaque = Allocate(device->ordinal, bytes);
    block->size = bytes;
  };
  calls.deallocate = [](auto device, auto block) { Free(device->ordinal, block->opaque); };
  calls.host_memory_allocate = [](auto, auto bytes) { return AllocatePinned(bytes); };
  calls.host_memory_deallocate = kNothing;
  calls.get_allocator_stats = [](auto, auto) -> TF_Bool { return false; };
  calls.device_memory_usage = [](auto, auto free, auto total) -> TF_Bool {
    *free = *total = Memory::kBytes;
    return true;
  };
  calls.memcpy_dtoh = [](auto, auto stream, auto to, auto from, auto bytes, auto) {
    Copy(StreamOf(stream), to, from->opaque, bytes);
  };
  calls.memcpy_htod = [](auto, auto stream, auto to, auto from, auto bytes, auto) {
    Copy(StreamOf(stream), to->opaque, from, bytes);
  };
  calls.memcpy_dtod = [](auto, auto stream, auto to, auto from, auto bytes, auto) {
    Copy(StreamOf(stream), to->opaque, from->opaque, bytes);
  };
  calls.sync_memcpy_dtoh = kMissing;
  calls.sync_memcpy_htod = kMissing;
  calls.sync_memcpy_dtod = kMissing;
  calls.mem_zero = kMissing;
  calls.memset = kMissing;
  calls.memset32 = kMissing;
}

void DescribeStreams(SP_StreamExecutor& calls) {
  calls.create_stream = [](auto device, auto stream, auto) {
    *stream = reinterpret_cast<SP_Stream>(NewStream(device->ordinal));
  };
  calls.destroy_stream = kNothing;
  calls.get_stream_status = kNothing;
  calls.create_stream_dependency = [](auto, auto stream, auto other, auto) {
    RunAfter(StreamOf(stream), EndOf(StreamOf(other)));
  };
  calls.create_event = [](auto, auto event, auto) { *event = new SP_Event_st; };
  calls.destroy_event = [](auto, auto event) { delete event; };
  calls.record_event = [](auto, auto stream, auto event, auto) {
    *event = {RecordEvent(StreamOf(stream))};
  };
  calls.get_event_status = [](auto, auto event) {
    return HasReached(*event) ? SE_EVENT_COMPLETE : SE_EVENT_PENDING;
  };
  calls.wait_for_event = [](auto, auto stream, auto event, auto) {
    RunAfter(StreamOf(stream), *event);
  };
  calls.block_host_for_event = [](auto, auto event, auto) { WaitFor(*event); };
  calls.synchronize_all_activity = [](auto device, auto) { WaitFor(device->ordinal); };
  calls.host_callback = [](auto...) -> TF_Bool { Abort("it has no host callbacks"); };
  calls.create_timer = kMissing;
  calls.destroy_timer = kMissing;
  calls.start_timer = kMissing;
  calls.stop_timer = kMissing;
}

}  // namespace

void SE_InitPlugin(SE_PlatformRegistrationParams* plugin, TF_Status*) {
  plugin->platform->name = "EMULATED";
  plugin->platform->type = "GPU";
  // TensorFlow's own allocator would hide from the cards when a tensor is freed.
  plugin->platform->use_bfc_allocator = false;
  plugin->destroy_platform = kNothing;
  plugin->destroy_platform_fns = kNothing;
  SP_PlatformFns& calls = *plugin->platform_fns;
  calls.get_device_count = [](auto, auto count, auto) { *count = kCards; };
  calls.create_device = [](auto, auto made, auto) { made->device->ordinal = made->ordinal; };
  calls.destroy_device = kNothing;
  calls.create_device_fns = kNothing;
  calls.destroy_device_fns = kNothing;
  calls.create_stream_executor = [](auto, auto made, auto) {
    DescribeMemory(*made->stream_executor);
    DescribeStreams(*made->stream_executor);
  };
  calls.destroy_stream_executor = kNothing;
  calls.create_timer_fns = [](auto, auto timer, auto) {
    timer->nanoseconds = [](auto) { return uint64_t{0}; };
  };
  calls.destroy_timer_fns = kNothing;
}

// A CUDA device has two things that a plugin cannot declare: a handle for each stream, and a limit
// on memory. This library is preloaded, so that its definitions take the place of TensorFlow's.

stream_executor::Stream::PlatformSpecificHandle
stream_executor::StreamCommon::platform_specific_handle() const {
  return {static_cast<CStream*>(const_cast<StreamCommon*>(this))->Handle()};
}

std::optional<tsl::AllocatorStats> tensorflow::PluggableDeviceSimpleAllocator::GetStats() {
  tsl::AllocatorStats stats;
  stats.bytes_limit = Memory::kBytes;
  return stats;
}
