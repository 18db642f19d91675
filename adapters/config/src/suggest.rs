//! "Did you mean": the known name nearest to a misspelt one.

/// The candidate that `wrong` most likely stands for, if any is close.
///
/// Case and the choice between `-` and `_` cost nothing, and the last part of a dotted name
/// matches the whole, so `batch` finds `research.batch`.
pub fn closest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if wrong.is_empty() || wrong.len() > 2 * crate::name::MAX_BYTES {
        return None;
    }
    let fold = |name: &str| name.to_lowercase().replace(['_', ' '], "-");
    let wrong = fold(wrong);
    let allowed = (wrong.chars().count() / 3).clamp(1, 4);
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let last_part = candidate.rsplit('.').next().unwrap_or_default();
        let edits = strsim::osa_distance(&wrong, &candidate)
            .min(strsim::osa_distance(&wrong, last_part) + 1);
        let shortened = wrong.len() >= 3 && candidate.starts_with(&wrong);
        let lengthened = candidate.len() >= 3 && wrong.starts_with(&candidate);
        match edits <= allowed {
            true => Some(edits),
            false => (shortened || lengthened).then_some(allowed + edits),
        }
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate)?, candidate)))
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown name: `did you mean "vision"?`, or else the choices.
pub fn hint<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 20;
    let candidates: Vec<&str> = candidates.into_iter().collect();
    if let Some(near) = closest(wrong, candidates.iter().copied()) {
        return format!("did you mean {near:?}?");
    }
    match candidates.as_slice() {
        [] => "there are none".into(),
        [only] => format!("the only one is {only:?}"),
        all if all.len() <= MOST_LISTED => format!("choose from {}", all.join(", ")),
        all => format!(
            "choose from {} and {} more",
            all[..MOST_LISTED].join(", "),
            all.len() - MOST_LISTED
        ),
    }
}
