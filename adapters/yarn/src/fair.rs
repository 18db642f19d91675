//! `fair-scheduler.xml`.

use std::collections::BTreeMap;

use aliquot_config::{Keyword, QueueEntry, USER_PLACEHOLDER, name};
use aliquot_core::{Percent, Policy, Resource, Share, Shares, Weight};

use crate::caps::RootMaximum;
use crate::tree::{self, Admitted, Tree};
use crate::xml::Element;
use crate::{Result, Setting, amounts};

struct Converter {
    tree: Tree,
    default_policy: Policy,
    default_limit: Shares,
    root_maximum: Option<RootMaximum>,
    /// The root's `maxChildResources`, until a placement rule makes queues there.
    root_child_limit: Option<Setting>,
    /// For each queue, the lowest maximum from the root down to it.
    ceilings: BTreeMap<String, Shares>,
}

/// The children of one element that have not been read yet.
struct Unread<'a> {
    elements: Vec<&'a Element>,
    /// What goes before an element's name in a note.
    owner: String,
}

impl<'a> Unread<'a> {
    fn of(element: &'a Element, owner: &str) -> Self {
        Self {
            elements: element.children.iter().collect(),
            owner: owner.to_owned(),
        }
    }

    fn take_all(&mut self, names: &[&str]) -> Vec<&'a Element> {
        self.elements
            .extract_if(.., |element| names.iter().any(|name| element.is(name)))
            .collect()
    }

    /// The last element with one of these names, as in YARN. Earlier ones stay unread.
    fn take_element(&mut self, names: &[&str]) -> Option<(&'a Element, Setting)> {
        let index = self
            .elements
            .iter()
            .rposition(|element| names.iter().any(|name| element.is(name)))?;
        let element = self.elements.remove(index);
        Some((element, self.setting(element)))
    }

    fn take(&mut self, names: &[&str]) -> Option<Setting> {
        self.take_element(names).map(|(_, setting)| setting)
    }

    fn setting(&self, element: &Element) -> Setting {
        element.setting(format!("{} {}", self.owner, element.name).trim_start())
    }

    fn drop_rest(self, tree: &mut Tree) {
        for element in &self.elements {
            tree.dropped(&self.setting(element), tree::why_dropped(&element.name));
        }
    }
}

const QUEUE: &[&str] = &["queue", "pool"];
const POLICY: &[&str] = &["schedulingPolicy", "schedulingMode"];

pub fn convert(top: &Element) -> Result<Tree> {
    let mut this = Converter {
        tree: Tree::new(top),
        default_policy: Policy::Drf,
        default_limit: Shares::ALL,
        root_maximum: None,
        root_child_limit: None,
        ceilings: BTreeMap::new(),
    };
    let mut unread = Unread::of(top, "");
    if let Some(setting) =
        unread.take(&["defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode"])
    {
        this.default_policy = this.policy(&setting)?;
    }
    if let Some(setting) = unread.take(&["queueMaxResourcesDefault"]) {
        this.default_limit = amounts::ceiling(&setting, &mut this.tree)?;
    }
    this.root(unread.take_all(QUEUE))?;
    if let Some((policy, _)) = unread.take_element(&["queuePlacementPolicy"]) {
        this.placement(policy)?;
    }
    if let Some(setting) = this.root_child_limit.take() {
        this.tree
            .dropped(&setting, "no placement rule makes queues under the root");
    }
    if this.tree.settings.queues.is_empty() {
        // YARN makes the queue `default`, under the same maximums as any other.
        let limit = this.limit(name::DEFAULT, None, &Shares::EQUAL, &mut { Shares::ALL })?;
        this.tree.ensure_a_queue();
        this.tree.settings.queues[0].quota.limit = limit;
    }
    if let Some(setting) = unread.take(&["userMaxAppsDefault", "userMaxJobsDefault"]) {
        this.tree.cap_users(&setting)?;
    }
    unread.drop_rest(&mut this.tree);
    Ok(this.tree)
}

impl Converter {
    /// An enclosing queue called `root` is optional.
    fn root(&mut self, top_queues: Vec<&Element>) -> Result<()> {
        let (mut queues, mut admitted) = (Vec::new(), None);
        self.tree.settings.policy = self.default_policy;
        for element in top_queues {
            if !element
                .attribute("name")
                .is_some_and(|name| name.eq_ignore_ascii_case(name::ROOT))
            {
                queues.push(element);
                continue;
            }
            let mut unread = Unread::of(element, name::ROOT);
            queues.extend(unread.take_all(QUEUE));
            if let Some(setting) = unread.take(POLICY) {
                self.tree.settings.policy = self.policy(&setting)?;
            }
            if let Some(setting) = unread.take(&["maxResources"]) {
                let shares = amounts::ceiling(&setting, &mut self.tree)?;
                self.root_maximum = RootMaximum::new(shares, setting, &mut self.tree);
            }
            if let Some(setting) = unread.take(&["maxChildResources"]) {
                self.root_child_limit = Some(setting);
            }
            if let Some((list, _)) = unread.take_element(&["aclSubmitApps"]) {
                admitted = tree::access_list(list.raw_text());
            }
            if let Some(setting) = unread
                .take(&["weight"])
                .filter(|it| it.value.parse() != Ok(Weight::ONE))
            {
                self.tree
                    .dropped(&setting, "the root always has the whole box");
            }
            unread.drop_rest(&mut self.tree);
        }
        self.children(&queues, name::ROOT, &admitted, &Shares::ALL)
    }

    /// `ceiling` is the lowest maximum above, with percentages of the whole box.
    fn children(
        &mut self,
        elements: &[&Element],
        parent: &str,
        admitted: &Admitted,
        ceiling: &Shares,
    ) -> Result<()> {
        for element in elements {
            self.queue(element, parent, admitted, ceiling)?;
        }
        // Spare capacity follows the `gpu` guarantees, which are the weights unless one is a minimum.
        let is_child = |queue: &&mut QueueEntry| name::parent(&queue.name) == Some(parent);
        let mut children: Vec<_> = self
            .tree
            .settings
            .queues
            .iter_mut()
            .filter(is_child)
            .collect();
        if children
            .iter()
            .all(|queue| matches!(queue.quota.capacity.get(Resource::Gpu), Share::Weight(_)))
        {
            children.iter_mut().for_each(|queue| queue.weight = None);
        }
        Ok(())
    }

    fn queue(
        &mut self,
        element: &Element,
        parent: &str,
        above: &Admitted,
        ceiling: &Shares,
    ) -> Result<()> {
        let part = element.attribute("name").unwrap_or_default();
        let source = Setting {
            name: "a queue's name".into(),
            value: part.to_owned(),
            line: element.line,
        };
        let mut entry = self.tree.child(parent, part, &source)?;
        let name = entry.name.clone();
        let mut unread = Unread::of(element, &format!("root.{name}"));
        self.capacity(&mut entry, &mut unread)?;
        let mut ceiling = *ceiling;
        entry.quota.limit = self.limit(
            &name,
            unread.take(&["maxResources"]),
            &entry.quota.capacity,
            &mut ceiling,
        )?;
        entry.policy = unread
            .take(POLICY)
            .map_or(Ok(self.default_policy), |setting| self.policy(&setting))?;
        let admitted = match unread.take_element(&["aclSubmitApps"]) {
            Some((list, setting)) => self.tree.admitted(above, list.raw_text(), &setting),
            None => above.clone(),
        };
        entry.rules.access = tree::access_key(&admitted, parent, above);
        self.tree.push(entry, &source)?;
        self.ceilings.insert(name.clone(), ceiling);

        let children = unread.take_all(QUEUE);
        self.children(&children, &name, &admitted, &ceiling)?;
        let child_limit = unread.take(&["maxChildResources"]);
        let is_parent = element
            .attribute("type")
            .is_some_and(|kind| kind.eq_ignore_ascii_case("parent"));
        if child_limit.is_some() || (is_parent && children.is_empty()) {
            self.template(&name, child_limit, ceiling, &source)?;
        }
        unread.drop_rest(&mut self.tree);
        Ok(())
    }

    fn template(
        &mut self,
        parent: &str,
        maximum: Option<Setting>,
        mut ceiling: Shares,
        source: &Setting,
    ) -> Result<()> {
        let mut entry = QueueEntry::new(name::child(parent, name::TEMPLATE));
        if self.tree.settings.queue(&entry.name).is_some() {
            return Ok(());
        }
        entry.quota.limit = self.limit(&entry.name, maximum, &Shares::EQUAL, &mut ceiling)?;
        entry.policy = self.default_policy;
        self.tree.push(entry, source)
    }

    /// The weight is the capacity in each resource that has no minimum.
    fn capacity(&mut self, entry: &mut QueueEntry, unread: &mut Unread<'_>) -> Result<()> {
        let read = |setting: Setting| {
            amounts::weight(&setting.value)
                .map_err(|why| setting.error(format!("{why} (for example 2.5)")))
        };
        let weight = unread.take(&["weight"]).map_or(Ok(Weight::ONE), read)?;
        entry.weight = Some(weight);
        entry.quota.capacity = Shares::splat(Share::Weight(weight));
        if let Some(setting) = unread.take(&["minResources"]) {
            for (resource, share) in amounts::resources(&setting, &mut self.tree)? {
                match share {
                    Share::Absolute(0) => {}
                    Share::Absolute(_) => entry.quota.capacity.set(resource, share),
                    _ => {
                        return Err(
                            setting.error("a minimum is an amount (for example 1024 mb, 2 vcores)")
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// YARN's percentages are of the cluster, and ours are of the parent's limit.
    fn limit(
        &mut self,
        name: &str,
        setting: Option<Setting>,
        capacity: &Shares,
        ceiling: &mut Shares,
    ) -> Result<Shares> {
        let mut stated = match &setting {
            Some(setting) => amounts::ceiling(setting, &mut self.tree)?,
            None => self.default_limit,
        };
        if let Some(root) = self.root_maximum.as_ref().filter(|_| !name.contains('.')) {
            stated = root.cap(name, stated, &mut self.tree);
        }
        let mut limit = Shares::ALL;
        for resource in Resource::ALL {
            let share = stated.get(resource);
            if share == Share::Percent(Percent::ALL) {
                continue;
            }
            let (ours, change) = match (share, ceiling.get(resource), capacity.get(resource)) {
                (Share::Percent(own), Share::Percent(above), _) if own >= above => continue,
                (Share::Percent(_), Share::Percent(Percent::ALL), _) => (share, None),
                (Share::Percent(own), Share::Percent(above), _) => {
                    let steps =
                        (u64::from(own.0) * u64::from(Percent::ALL.0)).div_ceil(above.0.into());
                    (
                        Share::Percent(Percent(steps as u32)),
                        Some("is restated as a percentage of the parent's limit"),
                    )
                }
                (Share::Percent(_), ..) => (
                    share,
                    Some("is now a percentage of the parent's limit, not of the cluster"),
                ),
                (Share::Absolute(max), _, Share::Absolute(min)) if max < min => (
                    Share::Absolute(min),
                    Some("is raised to the minimum, as YARN does"),
                ),
                _ => (share, None),
            };
            if let (Some(setting), Some(change)) = (&setting, change) {
                self.tree.changed(
                    setting,
                    format!("{} {change}", aliquot_config::resource_name(resource)),
                );
            }
            limit.set(resource, ours);
            ceiling.set(resource, share);
        }
        Ok(limit)
    }

    fn policy(&mut self, setting: &Setting) -> Result<Policy> {
        let policy = Policy::from_word(&setting.value).filter(|&policy| policy != Policy::Capacity);
        match policy {
            Some(Policy::Fair) => self
                .tree
                .changed(setting, "fair now looks at gpu, not at memory"),
            Some(_) => {}
            // A class name: the policy is a plug-in.
            None if setting.value.contains('.') => self
                .tree
                .changed(setting, "there is no such policy, so it is now drf"),
            None => return Err(setting.error("it must be fair, drf or fifo")),
        }
        Ok(policy.unwrap_or_default())
    }

    /// A request's own queue always counts. The first rule that can place the others is kept.
    fn placement(&mut self, policy: &Element) -> Result<()> {
        let mut is_settled = false;
        for rule in &policy.children {
            let kind = rule.attribute("name").unwrap_or_default();
            let source = rule.setting(format!("placement rule {kind}"));
            let creates = rule
                .attribute("create")
                .is_none_or(|create| create.eq_ignore_ascii_case("true"));
            let parent = self.user_queues_parent(rule);
            match (kind.to_lowercase().as_str(), parent) {
                ("specified", _) if creates => self.tree.changed(&source, "a queue that is not listed is only made under a template"),
                ("specified" | "reject", _) => {}
                _ if is_settled => self.tree.dropped(&source, "there is one default-queue, and an earlier rule gave it"),
                ("default", _) => {
                    self.tree.default_queue(rule.attribute("queue").unwrap_or(name::DEFAULT), &source);
                    is_settled = true;
                }
                (_, Some(parent)) => {
                    if creates {
                        let maximum = self.root_child_limit.take_if(|_| parent == name::ROOT);
                        let ceiling = self.ceilings.get(&parent).copied().unwrap_or(Shares::ALL);
                        self.template(&parent, maximum, ceiling, &source)?;
                    }
                    self.tree.default_queue(&name::child(&parent, USER_PLACEHOLDER), &source);
                    is_settled = true;
                }
                _ => self.tree.dropped(&source, "default-queue can only name a listed queue, or one for each user under a listed queue"),
            }
        }
        Ok(())
    }

    /// The queue under which a rule puts each user's own queue, if that is one listed queue.
    fn user_queues_parent(&self, rule: &Element) -> Option<String> {
        let is = |rule: &Element, kind: &str| {
            rule.attribute("name")
                .is_some_and(|name| name.eq_ignore_ascii_case(kind))
        };
        if is(rule, "user") {
            return Some(name::ROOT.to_owned());
        }
        let inner = rule
            .children
            .first()
            .filter(|inner| is(rule, "nestedUserQueue") && is(inner, "default"))?;
        let parent = name::queue(inner.attribute("queue")?).ok()?;
        self.tree
            .settings
            .is_parent(parent)
            .then(|| parent.to_owned())
    }
}
