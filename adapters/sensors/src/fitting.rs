//! What a board drives besides the brake. These types are stored and sent, so their order is a format.

use serde::{Deserialize, Serialize};

use crate::Reading;

/// The most fans in one configuration.
pub const MAX_FANS: usize = 4;
/// The most points in a fan's curve.
pub const MAX_POINTS: usize = 8;

/// Something that is wired to a board's pins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitting {
    /// The fan on the next header.
    Fan(Fan),
    /// The host's reset or power button.
    Watchdog(Watchdog),
}

/// A 4-wire fan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fan {
    /// It follows the hottest of these sensors, one bit for each place in the configuration.
    pub sensors: u32,
    /// The devices that are paused if it stalls, one bit for each device handle.
    pub devices: u64,
    /// Its speed at each temperature.
    pub curve: Curve,
}

/// Straight lines between points, and level beyond the first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Curve([Option<(u8, u8)>; MAX_POINTS]);

impl Curve {
    /// From degrees Celsius and percentages, the coldest first. Points past [`MAX_POINTS`] are dropped.
    pub fn new(points: &[(u8, u8)]) -> Self {
        Self(core::array::from_fn(|at| points.get(at).copied()))
    }

    /// What it was made from.
    pub fn points(&self) -> impl Iterator<Item = (u8, u8)> {
        self.0.iter().flatten().copied()
    }

    /// The percentage for a temperature, rounded up. A curve with no point gives 100.
    pub fn percent_at(&self, reading: Reading) -> u8 {
        let millis = reading.to_millis().max(0).cast_unsigned();
        let mut points = (self.points()).map(|(at, it)| (u32::from(at) * 1000, it.min(100)));
        let Some(mut low) = points.next() else {
            return 100;
        };
        for high in points {
            if millis <= low.0 {
                break;
            }
            if millis < high.0 {
                let rise = u32::from(high.1.saturating_sub(low.1)) * (millis - low.0);
                return low.1 + rise.div_ceil(high.0 - low.0) as u8;
            }
            low = high;
        }
        low.1
    }
}

/// What is known of one fan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FanStatus {
    /// What it is driven at.
    pub percent: u8,
    /// Its speed in the last second.
    pub rpm: u16,
    /// It has stopped turning, and its devices are paused.
    pub stalled: bool,
}

/// When and how a silent host is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watchdog {
    /// How long an armed host may be silent.
    pub timeout_ms: u32,
    /// How long it gets to be heard again after a press.
    pub boot_ms: u32,
    /// The most presses in a row.
    pub tries: u8,
    /// Which button the pin is wired to.
    pub button: Button,
}

/// A button of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Button {
    /// It gets a short press.
    Reset,
    /// It is held until the host goes off, and then gets a short press.
    Power,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_is_straight_between_its_points_and_level_beyond_them() {
        let curve = Curve::new(&[(40, 30), (60, 50), (75, 100)]);
        let cases = [
            (-20_000, 30),
            (40_000, 30),
            (40_500, 31),
            (50_000, 40),
            (60_000, 50),
            (67_500, 75),
            (75_000, 100),
            (2_000_000_000, 100),
        ];
        for (millis, percent) in cases {
            let reading = Reading::from_millis(millis);
            assert_eq!(curve.percent_at(reading), percent, "{millis}");
        }
    }

    #[test]
    fn any_bytes_make_a_curve_that_stays_within_100() {
        let odd: [&[(u8, u8)]; 3] = [&[], &[(50, 255), (50, 0), (20, 9)], &[(0, 0), (255, 255)]];
        for (points, degrees) in odd.iter().flat_map(|it| (0..300).map(move |at| (it, at))) {
            assert!(Curve::new(points).percent_at(Reading::from_millis(degrees * 1000)) <= 100);
        }
    }
}
