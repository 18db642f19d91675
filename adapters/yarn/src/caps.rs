//! Keeps a queue from being more open here than its maximum made it in YARN.

use aliquot_config::resource_name;
use aliquot_core::{Percent, Resource, Share, Shares};

use crate::Setting;
use crate::tree::Tree;
use crate::xml::Element;

/// Whether any amount in the file is of GPUs. If so, a maximum leaves them out on purpose.
pub fn mentions_gpus(element: &Element) -> bool {
    let text = element.raw_text().to_lowercase();
    let value = element
        .attribute("value")
        .unwrap_or_default()
        .to_lowercase();
    let is_amount = |text: &str| {
        text.split("gpu")
            .skip(1)
            .any(|it| it.trim_start().starts_with('='))
    };
    is_amount(&text) || is_amount(&value) || element.children.iter().any(mentions_gpus)
}

/// Adds to a maximum what it implies for GPUs, if it leaves them out. A job need not ask for cores
/// or memory here, so a limit on those alone would hold nobody back.
pub fn extend_to_gpus(
    stated: &mut Vec<(Resource, Share)>,
    zero_closes: bool,
    setting: &Setting,
    tree: &mut Tree,
) {
    let any = |is: fn(Share) -> bool| stated.iter().any(|&(_, share)| is(share));
    let percents = stated.iter().filter_map(|&(_, share)| match share {
        Share::Percent(percent) if percent < Percent::ALL => Some(percent),
        _ => None,
    });
    let (share, detail) = match percents.min() {
        _ if stated.iter().any(|&(it, _)| it == Resource::Gpu) => return,
        _ if zero_closes && any(is_zero) => (
            Share::Absolute(0),
            "it lets no container run, so the limit of gpu is 0 too",
        ),
        _ if tree.mentions_gpus => return,
        _ if any(|share| matches!(share, Share::Absolute(_))) => (
            Share::Absolute(0),
            "it does not say what part of the GPUs goes with these amounts, so the limit of gpu is 0; raise it to let jobs have GPUs there",
        ),
        Some(least) => (
            Share::Percent(least),
            "the file never mentions GPUs, so its lowest percentage limits them too",
        ),
        None => return,
    };
    stated.push((Resource::Gpu, share));
    if matches!(share, Share::Percent(_)) {
        stated.push((Resource::GpuMem, share));
    }
    tree.changed(setting, detail);
}

fn is_zero(share: Share) -> bool {
    matches!(share, Share::Absolute(0) | Share::Percent(Percent(0)))
}

/// A maximum on the root. Ours always has the whole box, so each queue under it takes this on.
pub struct RootMaximum {
    shares: Shares,
    setting: Setting,
}

impl RootMaximum {
    /// `None` if it limits nothing.
    pub fn new(shares: Shares, setting: Setting, tree: &mut Tree) -> Option<Self> {
        (shares != Shares::ALL).then(|| {
            tree.changed(
                &setting,
                "it now limits each top queue, and not their sum, so together they can use more than it allows; \
                 to hold the sum, lower their limits, or put them under one parent with this limit",
            );
            Self { shares, setting }
        })
    }

    /// The limit of the top queue `name`, whose `own` percentages are of the cluster.
    pub fn cap(&self, name: &str, own: Shares, tree: &mut Tree) -> Shares {
        let mut limit = own;
        for resource in Resource::ALL {
            let share = match (own.get(resource), self.shares.get(resource)) {
                (Share::Percent(a), Share::Percent(b)) => Share::Percent(a.min(b)),
                (Share::Absolute(a), Share::Absolute(b)) => Share::Absolute(a.min(b)),
                (own, root) if is_zero(own) || root == Share::Percent(Percent::ALL) => own,
                (own, root) if is_zero(root) || own == Share::Percent(Percent::ALL) => root,
                (own, _) => {
                    let resource = resource_name(resource);
                    let detail = format!(
                        "{name:?} keeps its own limit of {resource}, since an amount and a percentage cannot be compared; lower it if it is the larger"
                    );
                    tree.changed(&self.setting, detail);
                    own
                }
            };
            limit.set(resource, share);
        }
        limit
    }

    /// The same where `own` percentages are of the root's maximum.
    pub fn scale(&self, name: &str, mut own: Shares, tree: &mut Tree) -> Shares {
        for resource in Resource::ALL {
            match (own.get(resource), self.shares.get(resource)) {
                (Share::Percent(part), Share::Percent(Percent(whole))) => {
                    own.set(
                        resource,
                        Share::Percent(Percent(part.min(Percent::ALL).of(whole))),
                    );
                }
                (Share::Percent(part), Share::Absolute(whole)) => {
                    own.set(resource, Share::Absolute(part.min(Percent::ALL).of(whole)));
                }
                _ => {}
            }
        }
        self.cap(name, own, tree)
    }
}
