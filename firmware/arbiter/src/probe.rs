//! The board's side of `aliquot board test`.

use aliquot_journal::Flash;
use aliquot_wire::{Probe, Rejection, Reply};

use crate::Platform;
use crate::store::Absent;
use crate::work::Work;

impl<F: Flash, P: Platform> Work<'_, F, P> {
    pub fn probe(&mut self, probe: Probe) -> Result<(), Rejection> {
        let mut reply = Reply::Done;
        match probe {
            // What is damaged or newer is kept as it is.
            Probe::Erase if self.store.standing.is_err_and(|it| it != Absent::Blank) => {
                return Err(Rejection::Unsupported);
            }
            Probe::Erase => self.store.try_spare_sector().or(Err(Rejection::Storage))?,
            Probe::Sensor(index) => {
                let (guard, index) = (&self.senses.guard, usize::from(index));
                if let Some((&sensor, status)) = guard.sensors().nth(index).zip(guard.status(index))
                {
                    reply = Reply::Sensor(sensor, status);
                }
            }
            Probe::Brake { ms } => {
                let until_ms = self.now_ms.saturating_add(ms.into());
                self.senses.try_brake(until_ms, self.platform);
            }
            Probe::Restart if self.senses.is_braking() => return Err(Rejection::Braking),
            Probe::Restart if self.platform.prepare_restart() => self.control.leaving = true,
            Probe::Restart => return Err(Rejection::Unsupported),
        }
        self.line.reply(&reply);
        Ok(())
    }
}
