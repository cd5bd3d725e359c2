//! openraft's storage suite, and what it leaves out: opening the files again after a failure.

use std::io;

use futures::future::BoxFuture;
use openraft::StorageError;
use openraft::async_runtime::WatchReceiver;
use openraft::testing::log::{StoreBuilder, Suite};
use vinelog_core::{Identity, Name, encode};
use vinelog_registry::{Founding, Kind, Op, Ref, Role, SignedChange, rows, voucher_message};
use vinelog_testkit::{SimDisk, for_seeds};

use super::*;
use crate::log::Log;
use crate::machine::Machine;
use crate::types::Types;

struct Fresh;

impl StoreBuilder<Types, Log, Machine> for Fresh {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let registrar = Registrar::empty(place(&SimDisk::default(), Id::default(), &Identity::generate()));
        let machine = Replica::create(&registrar.place, &registrar.hearsay, Id([1; 32])).unwrap().machine;
        Ok(((), Log(machine.tables.clone()), machine))
    }
}

struct Nobody;

impl Network for Nobody {
    fn call(&self, _: PublicKey, _: bool, _: Vec<u8>) -> BoxFuture<'_, io::Result<Vec<u8>>> {
        Box::pin(async { Err(io::ErrorKind::HostUnreachable.into()) })
    }

    fn health(&self, _: &PublicKey) -> Health {
        Health::Down
    }
}

fn place(disk: &SimDisk, network: Id, server: &Identity) -> Place {
    Place {
        disk: Arc::new(disk.clone()),
        network,
        key: Arc::new(server.signing_key()),
        peers: Arc::new(Nobody),
        roster: Default::default(),
        on_change: Arc::new(|_| {}),
        stale_limit: Duration::ZERO,
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

/// A founded disk, and changes that span three registries.
struct Script {
    disk: SimDisk,
    network: Id,
    server: Identity,
    admin: Identity,
    changes: Vec<SignedChange>,
    group: Ref,
}

impl Script {
    async fn new() -> Self {
        let (admin, server) = (Identity::generate(), Identity::generate());
        let found = SignedChange::found(&admin, "a", server.signing_key().public(), server.reader_key());
        let (disk, network, founding) = (SimDisk::default(), found.id(), Founding::of(found.id()));
        Registrar::found(place(&disk, network, &server), found).await.unwrap();
        let sign = |op| SignedChange::new(network, Some(founding.admin), &admin.signing_key(), op);
        let lab = sign(Op::CreateRegistry { name: "lab@gv".into(), servers: vec![founding.server] });
        let made = sign(Op::CreateGroup { registry: lab.id(), name: "team@lab".into() });
        let (group, members) = (made.id().of(Kind::Group, lab.id()), vec![founding.admin]);
        let add = sign(Op::Add { group, role: Role::Member, members: members.clone() });
        let other = sign(Op::CreateGroup { registry: founding.main, name: "other@main".into() });
        let changes = vec![lab, made, add, other, sign(Op::Remove { group, role: Role::Member, members })];
        Self { disk, network, server, admin, changes, group }
    }

    async fn open(&self, disk: &SimDisk) -> io::Result<Arc<Registrar>> {
        let registrar = Arc::new(Registrar::open(place(disk, self.network, &self.server))?);
        registrar.start().await;
        Ok(registrar)
    }

    /// Returns how many changes were acknowledged.
    async fn play(&self, registrar: &Arc<Registrar>) -> usize {
        for (done, change) in self.changes.iter().enumerate() {
            if registrar.submit(change.clone(), None).await.is_err() {
                return done;
            }
        }
        self.changes.len()
    }

    /// How many changes the rows show.
    async fn progress(&self, registrar: &Arc<Registrar>) -> usize {
        let (admin, group) = (Founding::of(self.network).admin, self.group);
        let read = registrar.read(move |view| {
            let exists = |name| view.named(&Name::parse(name, "").unwrap()).unwrap().is_some();
            let is_member = view.holds(&admin, &group, Role::Member).unwrap();
            let states = [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1]];
            let state = [exists("lab@gv"), exists("team@lab"), is_member, exists("other@main")].map(u8::from);
            Ok(states.iter().position(|known| *known == state).unwrap())
        });
        read.await.value.unwrap()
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
                assert!((acknowledged..=acknowledged + 1).contains(&script.progress(&registrar).await), "step {step}");
                assert_eq!((script.play(&registrar).await, script.progress(&registrar).await), (5, 5), "step {step}");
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
        assert!(script.progress(&registrar).await >= acknowledged, "step {step}");
        assert_eq!((script.play(&registrar).await, script.progress(&registrar).await), (5, 5), "step {step}");
        registrar.stop().await;
    }
}

/// A router that answers Raft with whatever it is told to.
struct Router(fn() -> wire::Appended, Arc<Semaphore>);

impl Network for Router {
    fn call(&self, _: PublicKey, _: bool, request: Vec<u8>) -> BoxFuture<'_, io::Result<Vec<u8>>> {
        let reply = match <(Id, Request)>::try_from_slice(&request).unwrap().1 {
            Request::Enrol => encode(&7u64),
            _ => {
                self.1.add_permits(1);
                encode(&Some(self.0()))
            }
        };
        Box::pin(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(encode(&Ok::<_, Refusal>(reply)))
        })
    }

    fn health(&self, _: &PublicKey) -> Health {
        Health::Up
    }
}

#[tokio::test]
async fn no_reply_of_a_router_moves_the_leader_of_gv() {
    let lies: [fn() -> wire::Appended; 3] = [
        || wire::Appended::HigherVote((u64::MAX, 7, true)),
        || wire::Appended::Matches(Some((u64::MAX, 7, u64::MAX))),
        || wire::Appended::Conflict((u64::MAX, 7, u64::MAX), Some(vec![(9, 9, 9)])),
    ];
    for lie in lies {
        let (script, router, heard) = (Script::new().await, Identity::generate(), Arc::new(Semaphore::new(0)));
        let peers = Arc::new(Router(lie, heard.clone()));
        let registrar =
            Arc::new(Registrar::open(Place { peers, ..place(&script.disk, script.network, &script.server) }).unwrap());
        registrar.start().await;
        let (key, network) = (router.signing_key(), script.network);
        let terms = rows::ServerInvite { key: key.public(), seconds: 60, stores: false };
        let invite = SignedChange::new(
            network,
            Some(Founding::of(network).admin),
            &script.admin.signing_key(),
            Op::InviteServer(terms),
        );
        let enlist = Op::Enlist {
            invite: invite.id(),
            voucher: key.sign(&voucher_message(&invite.id(), &key.public())),
            name: "r@gv".into(),
            reader: router.reader_key(),
            stores: false,
            addresses: vec!["r:1".into()],
            replaces: None,
        };
        for change in [invite, SignedChange::new(network, None, &key, enlist)] {
            registrar.submit(change, None).await.unwrap();
        }
        let gv = registrar.replica(&network).unwrap().unwrap();
        let term = async || gv.running().await.unwrap().metrics().borrow_watched().current_term;
        let before = term().await;
        drop(heard.acquire_many(4).await);
        assert_eq!((script.play(&registrar).await, term().await), (5, before));
        registrar.stop().await;
    }
}
