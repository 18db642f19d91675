//! Hadoop's dominant-resource arithmetic.

use aliquot_core::{Ratio, Resources};
use serde::Deserialize;
use serde_json::Value;

use crate::{Verdict, Verdicts};

#[derive(Deserialize)]
struct Case {
    id: String,
    cluster: [u64; 3],
    a: [u64; 3],
    b: [u64; 3],
    ratio: Value,
    divide: Value,
    compare: i8,
    compare_single: i8,
    fits_in: bool,
}

/// Hadoop's resources in Hadoop's order, which breaks ties. A number past `u32` has no vector.
pub fn vector([first, second, third]: [u64; 3]) -> Option<Resources> {
    serde_json::from_value(
        serde_json::json!({ "gpu": first, "gpu_mem": second, "cpu": third, "mem": 0 }),
    )
    .ok()
}

fn float(ratio: Ratio) -> f64 {
    f64::from(ratio.parts().0) / f64::from(ratio.parts().1)
}

/// Hadoop's are 32-bit floats, or the words `NaN` and `Infinity`.
fn is_near(ours: f64, theirs: &Value) -> bool {
    let theirs = theirs
        .as_f64()
        .or_else(|| theirs.as_str()?.parse().ok())
        .unwrap();
    ours == theirs || (ours.is_nan() && theirs.is_nan()) || (ours / theirs - 1.0).abs() < 1e-5
}

fn judge(case: &Case) -> Verdict {
    let (Some(cluster), Some(a), Some(b)) = (vector(case.cluster), vector(case.a), vector(case.b))
    else {
        return Ok(vec!["past u32"]);
    };
    if !is_near(float(a.ratio(b)), &case.ratio) || a.fits_in(b) != case.fits_in {
        return Err(format!(
            "the ratio is {:?} and the fit {}",
            a.ratio(b),
            a.fits_in(b)
        ));
    }
    let (of_a, of_b) = (a.shares(cluster), b.shares(cluster));
    let order = (of_a.cmp(&of_b) as i8, of_a[0].cmp(&of_b[0]) as i8);
    let is_same_order = order == (case.compare, case.compare_single);
    match is_near(float(of_a[0]) / float(of_b[0]), &case.divide) {
        true if is_same_order => Ok(vec![]),
        _ if cluster == Resources::ZERO && order == (0, 0) => Ok(vec!["empty cluster"]),
        _ => Err(format!("the shares are {of_a:?} and {of_b:?}")),
    }
}

#[test]
fn ratios_comparisons_and_fits_equal_hadoop() {
    let cases: Vec<Case> = crate::cases("dominant.jsonl");
    assert_eq!(cases.len(), 220);
    let mut verdicts = Verdicts::default();
    cases
        .iter()
        .for_each(|case| verdicts.add(&case.id, judge(case)));
    verdicts.assert_documented("Dominant");
}
