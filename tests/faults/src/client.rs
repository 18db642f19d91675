//! Commands that wait for their answers, whatever is at the other end of the link.

use aliquot_core::{
    Cause, Config, ConfigItem, Device, DeviceId, Lease, LeaseId, Queue, QueueId, Request, UserId,
};
use aliquot_link::{Answer, Command, Configuration, Edit, Event, Failure, Link, Survey};

/// The device with this handle.
pub fn device(index: usize) -> DeviceId {
    DeviceId::new(index).expect("a device's handle")
}

/// The queue with this handle.
pub fn queue(index: usize) -> QueueId {
    QueueId::new(index).expect("a queue's handle")
}

/// One user's request for an amount such as `1/3`, in the queue with this handle.
pub fn request(leaf: usize, gpu: &str) -> Request {
    Request::new(UserId(1000), queue(leaf), gpu.parse().expect("an amount"))
}

/// Devices of 24 GiB with handles from 0, and leaves under the root with handles from 1.
pub fn configuration(devices: usize, leaves: usize) -> Configuration {
    let devices = (0..devices).map(|index| ConfigItem::Device(Device::new(device(index), 24_576)));
    let leaves = (1..=leaves).map(|index| Queue::new(queue(index), QueueId::ROOT));
    let mut config = Box::<Config>::default();
    for item in devices.chain(leaves.map(ConfigItem::Queue)) {
        config.push(item).expect("room in the configuration");
    }
    Configuration {
        config,
        blob: b"names".to_vec(),
        ..Configuration::default()
    }
}

/// A link with something at its other end.
pub trait Client {
    /// The link.
    fn link(&mut self) -> &mut Link;

    /// Waits for the next event. It panics if none comes.
    fn next_event(&mut self) -> Event;

    /// Where events go that a helper here has waited past.
    fn passed(&mut self) -> &mut Vec<Event>;

    /// Waits for the first event that `pick` wants.
    fn wait_for<T>(&mut self, mut pick: impl FnMut(&Event) -> Option<T>) -> T {
        loop {
            let event = self.next_event();
            match pick(&event) {
                Some(picked) => return picked,
                None if matches!(event, Event::Log(_)) => {}
                None => self.passed().push(event),
            }
        }
    }

    /// Waits for the link to become ready.
    fn wait_until_ready(&mut self) {
        self.wait_for(|event| (*event == Event::Ready).then_some(()));
    }

    /// Gives a command, and waits for what comes of it.
    fn try_call(&mut self, command: impl Into<Command>) -> Result<Answer, Failure> {
        let ticket = self.link().call(command);
        self.wait_for(|event| match event {
            Event::Done(done, answer) if *done == ticket => Some(answer.clone()),
            _ => None,
        })
    }

    /// Gives a command that must succeed.
    fn call(&mut self, command: impl Into<Command>) -> Answer {
        self.try_call(command).expect("the command succeeds")
    }

    /// Asks for a lease, which may wait.
    fn submit(&mut self, request: Request) -> Lease {
        match self.call(Edit::Submit(request)) {
            Answer::Lease { lease, .. } => lease,
            other => panic!("a lease was asked for, and the answer is {other:?}"),
        }
    }

    /// Ends a lease.
    fn release(&mut self, lease: LeaseId) {
        let cause = Cause::Released;
        self.call(Edit::Release { lease, cause });
    }

    /// The arbiter's figures.
    fn survey(&mut self) -> Survey {
        match self.call(Command::Survey) {
            Answer::Survey(survey) => *survey,
            other => panic!("a survey was asked for, and the answer is {other:?}"),
        }
    }

    /// A lease as the host now knows it.
    fn lease(&mut self, id: LeaseId) -> Option<Lease> {
        self.link().ledger().lease(id).copied()
    }
}
