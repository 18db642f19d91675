//! When a device that failed gets work again.

/// Good readings in a row that end a first failure.
const HOLD_DOWN: u32 = 10;
/// A relapse doubles the hold-down up to this, and so many good readings forget the past.
const LONGEST_HOLD_DOWN: u32 = 600;

/// A device is lost at its first bad reading, and returns after a run of good ones.
#[derive(Debug, Default)]
pub(crate) struct Health {
    fault: Option<String>,
    good_in_a_row: u32,
    hold_down: u32,
}

impl Health {
    pub(crate) fn failed(&mut self, fault: String) {
        if self.fault.is_none() {
            self.hold_down = (self.hold_down * 2).clamp(HOLD_DOWN, LONGEST_HOLD_DOWN);
        }
        self.fault = Some(fault);
        self.good_in_a_row = 0;
    }

    pub(crate) fn answered(&mut self) {
        self.good_in_a_row = self.good_in_a_row.saturating_add(1);
        if self.fault.is_none() {
            if self.good_in_a_row >= LONGEST_HOLD_DOWN {
                self.hold_down = 0;
            }
        } else if self.good_in_a_row >= self.hold_down {
            self.fault = None;
            self.good_in_a_row = 0;
        }
    }

    /// Why the device gets no work, if it gets none.
    pub(crate) fn reason(&self) -> Option<String> {
        let fault = self.fault.as_ref()?;
        Some(match self.good_in_a_row {
            0 => fault.clone(),
            _ => format!(
                "it answers again, and returns after {} good readings in a row ({fault})",
                self.hold_down
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings_to_recover(health: &mut Health) -> u32 {
        health.failed("fell off the bus".into());
        let mut readings = 0;
        while health.reason().is_some() {
            health.answered();
            readings += 1;
        }
        readings
    }

    #[test]
    fn relapses_lengthen_the_hold_down_and_a_quiet_spell_resets_it() {
        let mut health = Health::default();
        let holds: Vec<_> = (0..8).map(|_| readings_to_recover(&mut health)).collect();
        assert_eq!(holds, [10, 20, 40, 80, 160, 320, 600, 600]);

        (0..LONGEST_HOLD_DOWN).for_each(|_| health.answered());
        assert_eq!(readings_to_recover(&mut health), 10);
    }

    #[test]
    fn a_flapping_device_stays_lost() {
        let mut health = Health::default();
        for _ in 0..50 {
            health.failed("flap".into());
            for _ in 1..HOLD_DOWN {
                health.answered();
                assert!(health.reason().is_some());
            }
        }
    }
}
