//! Joins a session, a connection and a store in memory the way the actors do, one step at a time.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use serde_json::Value;

use crate::{
    ApprovalPolicy, Error, Event, Family, Limits, Payload, Posture, SessionSpec, TurnId,
    driver::{
        codex::Connection,
        memory::Memory,
        protocol::{Dialect, DialectInput, DialectOutput, Order, Report},
        session::{Moment, PromptKind, Record, Scope, SessionInput, SessionMachine, Setup, Step},
    },
    payload,
    store::{Claimed, Db, NewSession, NewTurn, Seen, SessionRef, User},
    vocabulary::{Content, Part},
};

const LEASE: u64 = 1;

pub struct Sim {
    pub db: Db,
    pub session: SessionRef,
    pub now: Moment,
    /// What the owning process wants.
    pub wish: Wish,
    /// Frames that we have written and the engine has not read.
    pub written: VecDeque<Value>,
    /// Counts the connections, so that an engine can tell a new one.
    pub connections: u32,
    machine: SessionMachine,
    /// The machine has been told to shut down, which an owner does once.
    is_closing: bool,
    /// What the machine has given, and the owner has not done yet.
    steps: VecDeque<Step>,
    connection: Option<Connection>,
    orders: VecDeque<Order>,
    reports: VecDeque<Report>,
    seen: Seen,
    owners: u32,
    /// What happened, for when a test fails.
    pub trace: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    Drive,
    Release(i64),
    Shutdown,
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.trace.join("\n"));
        }
    }
}

pub fn spec() -> SessionSpec {
    SessionSpec::new(Family::CODEX, "/scratch/workspace").posture(Posture::Ask)
}

impl Sim {
    pub fn new(spec: SessionSpec) -> Self {
        let mut db = Db::open(None, User { id: "owner".into(), name: "sim".into() }).unwrap();
        let new = NewSession {
            id: "s".parse().unwrap(),
            tag: String::new(),
            spec,
            memory: Memory::default(),
            first_event: None,
            inheritance: None,
            adoption: None,
        };
        let session = db.create(new).unwrap();
        let now = Moment { instant: Instant::now(), wall: SystemTime::UNIX_EPOCH };
        let machine = claim(&mut db, &session, now, 0);
        let (written, orders, reports) = Default::default();
        Self {
            db,
            session,
            now,
            wish: Wish::Drive,
            steps: VecDeque::new(),
            written,
            connections: 0,
            machine,
            is_closing: false,
            connection: None,
            orders,
            reports,
            seen: Seen::default(),
            owners: 0,
            trace: Vec::new(),
        }
    }

    /// Stores a prompt whose turn id is `id`.
    pub fn send(&mut self, id: &str, text: &str, kind: PromptKind, approve: ApprovalPolicy) {
        let input = payload::Input { text: text.into(), ..Default::default() };
        let turn = NewTurn {
            id: TurnId::trusted(id),
            key: None,
            kind,
            approve,
            budget: Default::default(),
            content: Content {
                parts: vec![Part::Text { text: text.into() }],
                ..Content::default()
            },
            title: String::new(),
            events: vec![Payload::Input(input)],
            queue_limit: usize::MAX,
        };
        self.db.accept(&self.session, turn).unwrap();
    }

    /// Everything in memory is lost, steps not yet taken too, and a new owner starts from the store.
    pub fn crash(&mut self) {
        self.trace.push("crash".into());
        self.change_owner();
    }

    fn change_owner(&mut self) {
        self.owners += 1;
        self.machine = claim(&mut self.db, &self.session, self.now, self.owners);
        (self.connection, self.seen, self.wish) = (None, Seen::default(), Wish::Drive);
        self.is_closing = false;
        self.steps.clear();
        self.orders.clear();
        self.reports.clear();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now.instant += time;
        self.now.wall += time;
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn disconnect(&mut self, error: Error, transient: bool) {
        if self.connection.take().is_some() {
            self.trace.push("disconnect".into());
            self.orders.clear();
            self.reports.push_back(Report::Gone { error, transient });
        }
    }

    /// Takes up to `steps` of the machine's steps. If none was left, the machine first gets its stored
    /// inputs and up to `reports` reports.
    pub fn step_session(&mut self, reports: usize, steps: usize) {
        if self.steps.is_empty() {
            self.feed_machine(reports);
        }
        for step in Vec::from_iter(self.steps.drain(..steps.min(self.steps.len()))) {
            self.carry_out(step);
        }
        if self.steps.is_empty() && self.machine.is_finished() {
            assert!(!self.db.is_owned(&self.session).unwrap(), "the session was not given up");
            assert!(self.connection.is_none(), "the session left its engine open");
            self.trace.push(format!("the owner leaves, wishing to {:?}", self.wish));
            self.change_owner();
        }
    }

    fn feed_machine(&mut self, reports: usize) {
        let (stored, seen) = self.db.inputs_after(&self.session, self.seen).unwrap();
        self.seen = seen;
        let wish = match self.wish {
            Wish::Drive => SessionInput::Drive,
            Wish::Release(through) => SessionInput::Release(through),
            Wish::Shutdown if !std::mem::replace(&mut self.is_closing, true) => {
                SessionInput::Shutdown
            }
            Wish::Shutdown => SessionInput::Drive,
        };
        let reports =
            self.reports.drain(..reports.min(self.reports.len())).map(SessionInput::Report);
        let inputs = [wish].into_iter().chain(stored).chain(reports);
        self.steps = self.machine.handle(self.now, inputs).into();
        assert!(
            self.machine.poll_timeout().is_none_or(|time| time > self.now.instant),
            "the session would spin"
        );
    }

    fn carry_out(&mut self, step: Step) {
        match step {
            Step::Sweep => {}
            Step::Commit(mut records, kind) => {
                for record in &records {
                    if let Record::Event(scope, payload) = record {
                        self.trace.push(format!(
                            "  {:?} {:.200}",
                            scope.turn,
                            format!("{payload:?}")
                        ));
                    }
                }
                self.db.commit(&self.session, &mut records, kind).unwrap();
            }
            Step::SendPrompt(turn, order) => {
                let content = self.db.content(&turn, usize::MAX).unwrap();
                self.orders.push_back(order.with(turn, content));
            }
            Step::Order(order @ Order::Open(_)) => {
                self.connection = Some(Connection::new(self.now.instant, Arc::default()));
                self.connections += 1;
                self.written.clear();
                self.orders = [order].into();
            }
            Step::Order(order) => self.orders.push_back(order),
        }
    }

    /// Gives the connection up to `count` orders.
    pub fn step_connection(&mut self, count: usize) {
        for order in Vec::from_iter(self.orders.drain(..count.min(self.orders.len()))) {
            self.feed(DialectInput::Order(LEASE, order));
        }
        self.feed(DialectInput::Tick);
    }

    pub fn receive(&mut self, frame: &str) {
        self.trace.push(format!("< {frame:.200}"));
        self.feed(DialectInput::Frame(frame.as_bytes()));
    }

    fn feed(&mut self, input: DialectInput<'_>) {
        let Some(connection) = &mut self.connection else { return };
        connection.handle(self.now.instant, input);
        while let Some(output) = self.connection.as_mut().and_then(Connection::poll_output) {
            match output {
                DialectOutput::Write(frame) => {
                    self.trace.push(format!("> {frame:.200}"));
                    self.written.push_back(serde_json::from_str(&frame).unwrap());
                }
                DialectOutput::Report(_, report) => {
                    self.connection.take_if(|_| report.is_last());
                    self.reports.push_back(report);
                }
                DialectOutput::Broken(error) => self.disconnect(error, false),
                DialectOutput::Ready => {}
            }
        }
    }

    /// Runs both machines until neither has anything to do.
    pub fn settle(&mut self) {
        self.step_session(0, usize::MAX);
        for _ in 0..1000 {
            let wish = self.wish;
            self.step_connection(usize::MAX);
            self.step_session(usize::MAX, usize::MAX);
            if self.orders.is_empty() && self.reports.is_empty() && self.wish == wish {
                return;
            }
        }
        panic!("the machines never come to rest");
    }

    /// Moves the clock to the next deadline, and gives how far that was.
    pub fn skip_to_deadline(&mut self) -> Option<Duration> {
        let connection = self.connection.as_ref().and_then(Connection::poll_timeout);
        let wait = self
            .machine
            .poll_timeout()
            .into_iter()
            .chain(connection)
            .min()?
            .saturating_duration_since(self.now.instant);
        self.pass(wait);
        self.settle();
        Some(wait)
    }

    pub fn events(&self) -> Vec<Event> {
        self.db.events(&self.session, 0, usize::MAX).unwrap()
    }

    /// One line an event, without numbers or times.
    pub fn transcript(&self) -> String {
        let line = |event: &Event| {
            format!("{} {} {}\n", event.turn().map_or("-", TurnId::as_str), event.kind(), event.raw)
        };
        self.events().iter().map(line).collect()
    }
}

fn claim(db: &mut Db, session: &SessionRef, now: Moment, owner: u32) -> SessionMachine {
    let Ok(Claimed::Ours(claim)) = db.claim(session, None) else { panic!("it is not free") };
    let setup = Setup {
        spec: Arc::new(claim.spec),
        limits: Arc::new(Limits::default()),
        tag: "TURNWIRE_TAG".into(),
        transport: "stdio",
        seed: format!("{owner}x"),
        prices: Default::default(),
        ceilings: Default::default(),
        resolve: |path| Some(path.into()),
    };
    let mut machine = SessionMachine::new(now, setup, claim.stored);
    for event in db.events(session, claim.replay_after, usize::MAX).unwrap() {
        machine.replay(
            Scope { turn: event.turn.clone(), agent: event.agent.clone() },
            event.payload().clone(),
        );
    }
    machine.recover(claim.crashed);
    machine
}
