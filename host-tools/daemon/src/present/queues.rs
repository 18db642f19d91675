//! The queue tree with its figures, summed over partitions.

use aliquot_client::{Amounts, PartitionFigures, QueueStatus, Shares};
use aliquot_config::Keyword;
use aliquot_core::{Demand, PartitionId, QueueFigures, QueueId, QueueKind, Resources};

use super::view::View;

/// A queue's figures in each partition that has any.
struct Figures(Vec<(PartitionId, QueueFigures)>);

impl Figures {
    fn sum<T: Copy + Into<u64>>(&self, part: fn(&QueueFigures) -> Resources<T>) -> Demand {
        let parts = self
            .0
            .iter()
            .map(|(_, figures)| part(figures).map(Into::into));
        parts.fold(Demand::default(), |sum, part| {
            sum.zip(part, u64::saturating_add)
        })
    }

    /// Like [`sum`](Self::sum), for an entitlement. Every partition offers the whole host, so there
    /// the largest share counts.
    fn bound(&self, part: fn(&QueueFigures) -> Resources) -> Demand {
        let parts = self.0.iter().map(|(_, figures)| part(figures));
        let most = parts.fold(Resources::ZERO, |most, part| most.zip(part, u32::max));
        Demand {
            cpu: most.cpu.into(),
            mem: most.mem.into(),
            ..self.sum(part)
        }
    }
}

impl View<'_> {
    pub(super) fn describe_queues(&self) -> Vec<QueueStatus> {
        let mut listed = Vec::new();
        self.describe_tree(QueueId::ROOT, None, 0, &mut listed);
        listed
    }

    fn describe_tree(
        &self,
        id: QueueId,
        parent: Option<&Figures>,
        depth: u32,
        out: &mut Vec<QueueStatus>,
    ) {
        let figures = self.queue_figures(id);
        out.push(QueueStatus {
            depth,
            ..self.describe_queue(id, &figures, parent.unwrap_or(&figures))
        });
        for child in self.names.ledger.config().children(id) {
            self.describe_tree(child.id, Some(&figures), depth + 1, out);
        }
    }

    fn queue_figures(&self, queue: QueueId) -> Figures {
        let heard = |partition| self.survey?.queues.get(&(queue, partition)).copied();
        let of = |id| {
            Some((
                id,
                heard(id).or_else(|| self.names.ledger.queue_figures(queue, id))?,
            ))
        };
        Figures(
            self.names
                .ledger
                .config()
                .partition_ids()
                .filter_map(of)
                .collect(),
        )
    }

    fn describe_queue(&self, id: QueueId, figures: &Figures, parent: &Figures) -> QueueStatus {
        let config = self.names.ledger.config();
        let queue = config.queue(id);
        let relative = |part| Shares::of(figures.bound(part).into(), parent.bound(part).into());
        let labelled = figures
            .0
            .iter()
            .filter(|(id, _)| *id != PartitionId::DEFAULT);
        QueueStatus {
            name: self.names.queue_name(id).to_owned(),
            guarantee: Amounts::from(figures.bound(|it| it.guarantee)),
            limit: Amounts::from(figures.bound(|it| it.limit)),
            fair_share: Amounts::from(figures.bound(|it| it.fair_share)),
            allocated: Amounts::from(figures.sum(|it| it.allocated)),
            reserved: Amounts::from(figures.sum(|it| it.reserved)),
            pending: Amounts::from(figures.sum(|it| it.pending)),
            available: Amounts::from(figures.bound(|it| it.available)),
            guarantee_of_parent: relative(|it| it.guarantee),
            limit_of_parent: relative(|it| it.limit),
            depth: 0,
            leaf: queue.is_some_and(|queue| queue.is_leaf()),
            policy: queue
                .map_or(config.settings.policy, |queue| queue.policy)
                .word()
                .to_owned(),
            preemptible: queue.is_some_and(|queue| queue.preemptible),
            on_demand: queue.is_some_and(|queue| queue.kind == QueueKind::OnDemand),
            running: figures.0.iter().map(|(_, it)| u32::from(it.running)).sum(),
            waiting: figures.0.iter().map(|(_, it)| u32::from(it.waiting)).sum(),
            partitions: labelled
                .map(|(id, it)| in_partition(self.names.partition_name(*id), it))
                .collect(),
        }
    }
}

fn in_partition(partition: &str, figures: &QueueFigures) -> PartitionFigures {
    PartitionFigures {
        partition: partition.to_owned(),
        guarantee: Amounts::from(figures.guarantee),
        limit: Amounts::from(figures.limit),
        allocated: Amounts::from(figures.allocated),
        pending: Amounts::from(figures.pending),
    }
}
