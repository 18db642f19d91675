//! A USB driver for a device that has no high speed.
//!
//! Such a device must stall the request for its DEVICE_QUALIFIER (USB 2.0, 9.6.2). `embassy-usb`
//! answers it, and Linux then tells the user to find a faster hub. All else is passed through.

use embassy_usb::control::Request;
use embassy_usb::descriptor::descriptor_type::DEVICE_QUALIFIER;
use embassy_usb::driver::{
    ControlPipe, Driver, EndpointAddress, EndpointAllocError, EndpointError, EndpointType,
};

/// The type of a standard request that reads from the device.
const STANDARD_IN: u8 = 0x80;

/// Wraps a driver, and then its control pipe.
pub struct FullSpeed<T>(pub T);

impl<'d, D: Driver<'d>> Driver<'d> for FullSpeed<D> {
    type EndpointOut = D::EndpointOut;
    type EndpointIn = D::EndpointIn;
    type ControlPipe = FullSpeed<D::ControlPipe>;
    type Bus = D::Bus;

    fn alloc_endpoint_out(
        &mut self,
        kind: EndpointType,
        address: Option<EndpointAddress>,
        size: u16,
        interval_ms: u8,
    ) -> Result<D::EndpointOut, EndpointAllocError> {
        self.0.alloc_endpoint_out(kind, address, size, interval_ms)
    }

    fn alloc_endpoint_in(
        &mut self,
        kind: EndpointType,
        address: Option<EndpointAddress>,
        size: u16,
        interval_ms: u8,
    ) -> Result<D::EndpointIn, EndpointAllocError> {
        self.0.alloc_endpoint_in(kind, address, size, interval_ms)
    }

    fn start(self, control_packet_bytes: u16) -> (D::Bus, Self::ControlPipe) {
        let (bus, pipe) = self.0.start(control_packet_bytes);
        (bus, FullSpeed(pipe))
    }
}

/// Futures are handed on as they are, since one wrapped in another takes RAM.
impl<P: ControlPipe> ControlPipe for FullSpeed<P> {
    async fn setup(&mut self) -> [u8; 8] {
        loop {
            match self.0.setup().await {
                [
                    STANDARD_IN,
                    Request::GET_DESCRIPTOR,
                    _,
                    DEVICE_QUALIFIER,
                    ..,
                ] => {}
                request => return request,
            }
            self.0.reject().await;
        }
    }

    fn max_packet_size(&self) -> usize {
        self.0.max_packet_size()
    }

    fn data_out(
        &mut self,
        buffer: &mut [u8],
        first: bool,
        last: bool,
    ) -> impl Future<Output = Result<usize, EndpointError>> {
        self.0.data_out(buffer, first, last)
    }

    fn data_in(
        &mut self,
        data: &[u8],
        first: bool,
        last: bool,
    ) -> impl Future<Output = Result<(), EndpointError>> {
        self.0.data_in(data, first, last)
    }

    fn accept(&mut self) -> impl Future<Output = ()> {
        self.0.accept()
    }

    fn reject(&mut self) -> impl Future<Output = ()> {
        self.0.reject()
    }

    fn accept_set_address(&mut self, address: u8) -> impl Future<Output = ()> {
        self.0.accept_set_address(address)
    }
}
