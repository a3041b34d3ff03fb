//! The static choice of a back end.

/// Calls a method of the `Backend` of a [`Device`](crate::Device).
macro_rules! dispatch {
    ($device:expr, $($call:tt)+) => {{
        use $crate::kernel::backend::Backend as _;
        match $device {
            $crate::Device::Cpu => $crate::kernel::cpu::Cpu::$($call)+,
            $crate::Device::Cuda => $crate::kernel::cuda::Cuda::$($call)+,
        }
    }};
}
pub(crate) use dispatch;
