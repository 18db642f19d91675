//! Whose the measured energy is. No meter sees a slice, so this is an estimate.

/// A lease's slice of one device, at the moment of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// Which device.
    pub device: usize,
    /// Its share of that, in any unit.
    pub share: u64,
    /// What the whole device says that it draws.
    pub device_mw: Option<u32>,
    /// How long the lease has been held.
    pub age_ms: u64,
}

/// A lease that is younger than a sample stands for those that came and went within it.
const SAMPLE_MS: u64 = 60_000;

/// The fraction of the energy of the last `span_ms` that goes to each draw. What is left is nobody's.
///
/// A device's power is divided among its slices by their shares. Unless every device says what it
/// draws, the shares alone count. After a gap, a lease has no part in the time before it began.
pub fn apportion(draws: &[Draw], span_ms: u64) -> Vec<f64> {
    let mut held = std::collections::BTreeMap::<usize, f64>::new();
    for draw in draws {
        *held.entry(draw.device).or_default() += draw.share as f64;
    }
    let is_metered = draws.iter().all(|it| it.device_mw > Some(0));
    let weight = |draw: &Draw| match draw.device_mw.filter(|_| is_metered) {
        Some(mw) => f64::from(mw) * draw.share as f64 / held[&draw.device].max(1.0),
        None => draw.share as f64,
    };
    let total = draws.iter().map(weight).sum::<f64>().max(f64::MIN_POSITIVE);
    let presence = |it: &Draw| ((it.age_ms + SAMPLE_MS) as f64 / span_ms.max(1) as f64).min(1.0);
    (draws.iter().map(|it| weight(it) / total * presence(it))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(device: usize, share: u64, watts: Option<u32>) -> Draw {
        Draw {
            device,
            share,
            device_mw: watts.map(|it| it * 1000),
            age_ms: 0,
        }
    }

    #[test]
    fn a_card_that_draws_more_costs_more_and_its_slices_pay_by_share() {
        let draws = [(0, 1, 300), (0, 2, 300), (1, 4, 100)];
        let draws = draws.map(|(device, share, watts)| draw(device, share, Some(watts)));
        assert_eq!(apportion(&draws, 20_000), [0.25, 0.5, 0.25]);
    }

    #[test]
    fn without_every_cards_reading_the_shares_count() {
        let draws = [draw(0, 1, Some(300)), draw(1, 3, None)];
        assert_eq!(apportion(&draws, 20_000), [0.25, 0.75]);
    }

    #[test]
    fn a_new_lease_does_not_pay_for_the_hours_in_which_no_daemon_ran() {
        let old = Draw {
            age_ms: 9_000_000,
            ..draw(0, 1, None)
        };
        assert_eq!(apportion(&[old, draw(0, 1, None)], 6_000_000), [0.5, 0.005]);
    }
}
