//! openraft's storage suite, and what it leaves out: opening the files again after a failure.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use vinelog_core::{Identity, Name};
use vinelog_registry::{Kind, Ref, Role};
use vinelog_testkit::{SimDisk, for_seeds};

use super::*;
use crate::log::Log;
use crate::machine::Machine;
use crate::types::Types;

struct Fresh;

impl StoreBuilder<Types, Log, Machine> for Fresh {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let (place, registry) = (place(&SimDisk::default(), Id::default()), Id::default());
        let tables = Replica::create(&place, registry).unwrap().tables;
        Ok(((), Log(tables.clone()), Machine { tables, network: registry, registry, on_change: place.on_change }))
    }
}

fn place(disk: &SimDisk, network: Id) -> Place {
    Place { disk: Arc::new(disk.clone()), network, node: 7, on_change: Arc::new(|_| {}) }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

/// A founded disk, and changes that span three registries.
struct Script {
    disk: SimDisk,
    network: Id,
    changes: Vec<SignedChange>,
    group: Ref,
}

impl Script {
    async fn new() -> Self {
        let (admin, server) = (Identity::generate(), Identity::generate());
        let found = SignedChange::found(&admin, "a", server.signing_key().public(), server.reader_key());
        let (disk, network, founding) = (SimDisk::default(), found.id(), Founding::of(found.id()));
        Registrar::found(&place(&disk, network), found, 0).await.unwrap();
        let sign = |op| SignedChange::new(network, Some(founding.admin), &admin.signing_key(), op);
        let lab = sign(Op::CreateRegistry { name: "lab@gv".into(), servers: vec![founding.server] });
        let made = sign(Op::CreateGroup { registry: lab.id(), name: "team@lab".into() });
        let (group, members) = (made.id().of(Kind::Group, lab.id()), vec![founding.admin]);
        let add = sign(Op::Add { group, role: Role::Member, members: members.clone() });
        let other = sign(Op::CreateGroup { registry: founding.main, name: "other@main".into() });
        let changes = vec![lab, made, add, other, sign(Op::Remove { group, role: Role::Member, members })];
        Self { disk, network, changes, group }
    }

    async fn open(&self, disk: &SimDisk) -> io::Result<Arc<Registrar>> {
        let registrar = Arc::new(Registrar::open(place(disk, self.network))?);
        registrar.start().await;
        Ok(registrar)
    }

    /// Returns how many changes were acknowledged.
    async fn play(&self, registrar: &Arc<Registrar>) -> usize {
        for (done, change) in self.changes.iter().enumerate() {
            if registrar.submit(change.clone(), None, 0).await.is_err() {
                return done;
            }
        }
        self.changes.len()
    }

    /// How many changes the rows show.
    fn progress(&self, registrar: &Registrar) -> usize {
        registrar.read(|view| {
            let exists = |name| view.named(&Name::parse(name, "").unwrap()).unwrap().is_some();
            let is_member = view.holds(&Founding::of(self.network).admin, &self.group, Role::Member).unwrap();
            let states = [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1]];
            let state = [exists("lab@gv"), exists("team@lab"), is_member, exists("other@main")].map(u8::from);
            states.iter().position(|known| *known == state).unwrap()
        })
    }
}

#[test]
fn a_power_cut_at_any_step_keeps_every_acknowledged_change() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let script = runtime.block_on(Script::new());
    for_seeds(1, |rng| {
        for step in 0.. {
            let disk = script.disk.reboot(rng);
            disk.lose_power_at(step);
            runtime.block_on(async {
                let mut acknowledged = 0;
                if let Ok(registrar) = script.open(&disk).await {
                    acknowledged = script.play(&registrar).await;
                    registrar.stop().await;
                }
                let registrar = script.open(&disk.reboot(rng)).await.unwrap();
                assert_eq!(registrar.faults(), [""; 0], "step {step}");
                assert!((acknowledged..=acknowledged + 1).contains(&script.progress(&registrar)), "step {step}");
                assert_eq!((script.play(&registrar).await, script.progress(&registrar)), (5, 5), "step {step}");
                registrar.stop().await;
            });
            if !disk.has_failed() {
                assert!(step > 50);
                break;
            }
        }
    });
}

#[tokio::test]
async fn after_a_failed_write_it_still_answers_and_then_takes_changes_again() {
    let (script, mut rng) = (Script::new().await, fastrand::Rng::with_seed(0));
    for step in (0..).step_by(3) {
        let disk = script.disk.reboot(&mut rng);
        let registrar = script.open(&disk).await.unwrap();
        disk.fail_once_at(step);
        let acknowledged = script.play(&registrar).await;
        if !disk.has_failed() {
            break;
        }
        assert!(script.progress(&registrar) >= acknowledged, "step {step}");
        assert_eq!((script.play(&registrar).await, script.progress(&registrar)), (5, 5), "step {step}");
        registrar.stop().await;
    }
}
