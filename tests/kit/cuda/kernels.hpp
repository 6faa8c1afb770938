// The two kernels that tests need. The fake driver knows them by name.
#pragma once

namespace memlane::testing {

/// `(uint32* flag, uint64 time_out_ns)`, on one thread: spins until the flag is set, and sets it
/// itself after the time-out.
inline constexpr const char* kStallKernel = "memlane_stall";

/// `(uint32* flag, const uint8* data, uint64 bytes, uint32 value)`: sets the flag if a byte
/// differs.
inline constexpr const char* kCheckKernel = "memlane_check";

inline constexpr const char* kKernelsPtx = R"ptx(
.version 7.0
.target sm_70
.address_size 64

.visible .entry memlane_stall(.param .u64 flag_parameter, .param .u64 time_out_parameter)
{
  .reg .pred %stop;
  .reg .u32 %seen;
  .reg .u64 %flag, %deadline, %now;

  ld.param.u64 %flag, [flag_parameter];
  ld.param.u64 %deadline, [time_out_parameter];
  mov.u64 %now, %globaltimer;
  add.u64 %deadline, %deadline, %now;
POLL:
  ld.volatile.u32 %seen, [%flag];
  setp.ne.u32 %stop, %seen, 0;
  @%stop bra DONE;
  nanosleep.u32 2000;
  mov.u64 %now, %globaltimer;
  setp.ge.u64 %stop, %now, %deadline;
  @!%stop bra POLL;
  st.volatile.u32 [%flag], 1;
  membar.sys;
DONE:
  ret;
}

.visible .entry memlane_check(.param .u64 flag_parameter, .param .u64 data_parameter,
                              .param .u64 bytes_parameter, .param .u32 value_parameter)
{
  .reg .pred %stop;
  .reg .u32 %value, %seen, %thread, %threads, %block, %blocks;
  .reg .u64 %flag, %next, %end, %offset, %stride;

  ld.param.u64 %flag, [flag_parameter];
  ld.param.u64 %next, [data_parameter];
  ld.param.u64 %end, [bytes_parameter];
  ld.param.u32 %value, [value_parameter];
  add.u64 %end, %end, %next;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %offset, %thread;
  add.u64 %next, %next, %offset;
  mul.wide.u32 %stride, %blocks, %threads;
COMPARE:
  setp.ge.u64 %stop, %next, %end;
  @%stop bra DONE;
  ld.u8 %seen, [%next];
  add.u64 %next, %next, %stride;
  setp.ne.u32 %stop, %seen, %value;
  @!%stop bra COMPARE;
  st.volatile.u32 [%flag], 1;
  membar.sys;
DONE:
  ret;
}
)ptx";

}  // namespace memlane::testing
