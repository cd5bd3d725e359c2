//! SMTP and POP3: with Python's own clients and with curl, and line by line.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{Net, PATIENCE, User, files, has_programs, on_host};
use crate::network::{Fleet, Lan};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/mail_programs.py");
const DOORS: &[&str] = &["--smtp", "127.0.0.1:0", "--pop3", "127.0.0.1:0"];

/// A server with both doors, and the users ann and bob, whose passwords are `ann secret` and `bob secret`.
fn start() -> (Net, User, User) {
    let net = Net::serving(DOORS);
    let [ann, bob] = ["ann", "bob"].map(|name| with_password(net.member(name), name));
    (net, ann, bob)
}

fn with_password(user: User, name: &str) -> User {
    user.pipe(&["user", "passwd"], format!("{name} secret")).expect(0);
    user
}

fn address(net: &Net, door: usize) -> &str {
    &net.doors[door]["smtp=".len()..]
}

/// Runs one function of the script, unless Python or curl is missing.
fn script(mut python: Command, args: &[&str]) {
    if !has_programs(&["python3", "curl"]) {
        return;
    }
    let ended = python.arg(SCRIPT).args(args).output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
}

fn python(net: &Net, function: &str, more: &[&str]) {
    let certificate = net.data.join("mail-certificate.pem");
    script(
        Command::new("python3"),
        &[&[function, address(net, 0), address(net, 1), certificate.to_str().unwrap()], more].concat(),
    );
}

struct Talk(BufReader<TcpStream>);

impl Talk {
    fn with(address: &str) -> Self {
        let mut talk = Self(BufReader::new(TcpStream::connect(address).unwrap()));
        talk.0.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        talk.line();
        talk
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    /// Sends all commands at once, and checks how the reply to each starts.
    #[track_caller]
    fn expect(&mut self, steps: &[(&str, &str)]) {
        self.0
            .get_mut()
            .write_all(steps.iter().map(|(command, _)| format!("{command}\r\n")).collect::<String>().as_bytes())
            .unwrap();
        for (command, start) in steps {
            let reply = std::iter::repeat_with(|| self.line()).find(|line| !line.starts_with("250-")).unwrap();
            assert!(reply.starts_with(start), "{command:.80}: {reply}");
        }
    }
}

fn auth(name: &str, password: &str) -> String {
    format!("AUTH PLAIN {}", BASE64_STANDARD.encode(format!("\0{name}\0{password}")))
}

#[test]
fn real_messages_come_back_unchanged_from_smtplib_and_curl() {
    let Some(folder) = vinelog_testkit::data_file("mail") else { return };
    let ((net, ..), samples) = (start(), files(&folder));
    assert!(samples.len() >= 10);
    python(&net, "round_trip", &samples.iter().map(|file| file.to_str().unwrap()).collect::<Vec<_>>());
}

#[test]
fn dots_long_lines_and_eight_bits_come_back_too() {
    let (net, ..) = start();
    let text = format!("Subject: dots\n\n.first\n..\nmid.dle\n{}\nGrüße\n\n", "long ".repeat(5000));
    python(&net, "round_trip", &[&net.file("dots.eml", text.replace('\n', "\r\n")), &net.file("plain.eml", &text)]);
}

#[test]
fn any_other_body_is_presented_as_a_message_and_adds_no_header() {
    let (net, ..) = start();
    let sender = net.member("Zoë \"<x>\", y");
    let bodies: [&[u8]; 6] = [
        b"",
        b"hot\r\nBcc: all@main\r\n\r\n.\r\n",
        "=?utf-8?q?a=0Ab?= é \n".as_bytes(),
        &[0, 255, 10, 46, 10],
        &[b'='; 3000],
        b"a\rX-Evil: 1 ",
    ];
    let files: Vec<String> = (0..).zip(bodies).map(|(n, body)| net.file(&n.to_string(), body)).collect();
    files.iter().for_each(|file| _ = sender.ok(&["mail", "send", "bob", "--file", file]));
    python(&net, "presented", &files.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn a_user_sends_only_as_themselves_and_only_inside_the_network() {
    let (net, ann, bob) = start();
    let mut talk = Talk::with(address(&net, 0));
    talk.expect(&[
        ("EHLO me", "250 SIZE 26214400"),
        ("MAIL FROM:<ann@main>", "530"),
        (&auth("ann", "wrong"), "535"),
        (&auth("nobody", "wrong"), "535 5.7.8 wrong name or password"),
        (&format!("NOOP {}", "x".repeat(50_000)), "500"),
        ("AUTH LOGIN", "334"),
        (&BASE64_STANDARD.encode("Ann@Main"), "334"),
        (&BASE64_STANDARD.encode("ann secret"), "235"),
        ("MAIL FROM:<bob@main>", "553"),
        ("MAIL FROM:<ann@main> SIZE=26214401", "552"),
        ("RCPT TO:<bob@main>", "503"),
        ("MAIL FROM:<ANN@main> BODY=8BITMIME", "250"),
        ("RCPT TO:<bob@example.com>", "550"),
        ("RCPT TO:<bob%main@example.com>", "550"),
        ("DATA", "554"),
        ("RCPT TO:<bob@main>", "250"),
        ("DATA", "354"),
        ("..a\n.\nMAIL FROM:<ann@main>\r\n.", "250"),
        ("MAIL FROM:<>", "250"),
        ("RCPT TO:<\"bob\"@main>", "250"),
        ("DATA", "354"),
        (".", "250"),
        ("MAIL FROM:<ann@main>", "250"),
        ("RCPT TO:<bob@main>", "250"),
        ("DATA", "354"),
        (&format!("{}\r\n.", "x".repeat(25 << 20)), "552"),
    ]);
    let got: Vec<_> =
        bob.json(&["mail", "fetch"]).iter().map(|message| format!("{} {}", message["from"], message["body"])).collect();
    assert_eq!(got, [r#""ann@main" ".a\n.\nMAIL FROM:<ann@main>\r\n""#, r#""ann@main" """#]);
    with_password(ann, "another");
    talk.expect(&[
        ("MAIL FROM:<ann@main>", "250"),
        ("RCPT TO:<bob@main>", "550 5.1.1 your password has changed"),
        ("QUIT", "221"),
    ]);
    Talk::with(address(&net, 0))
        .expect(&[(&auth("ann", "ann secret"), "535"), (&auth("ann", "another secret"), "235")]);
}

#[test]
fn pop3_deletes_at_quit_alone_and_shows_nobody_else_s_mail() {
    let (net, ann, bob) = start();
    ["1", "2"].into_iter().for_each(|body| _ = ann.send(&["bob"], body));
    let log_in = [("USER bob", "+OK"), ("PASS bob secret", "+OK 2")];
    let mut talk = Talk::with(address(&net, 1));
    talk.expect(&[
        ("STAT", "-ERR"),
        ("PASS bob secret", "-ERR"),
        ("USER bob", "+OK"),
        ("PASS ann secret", "-ERR [AUTH]"),
        (&auth("ann", "ann secret"), "+OK 0"),
        ("RETR 1", "-ERR"),
    ]);
    Talk::with(address(&net, 1))
        .expect(&[&log_in[..], &[("DELE 1", "+OK"), ("RETR 1", "-ERR"), ("STAT", "+OK 1 ")]].concat());
    let steps = [
        ("DELE 1", "+OK"),
        ("RSET", "+OK"),
        ("DELE 0", "-ERR"),
        ("DELE 3", "-ERR"),
        ("TOP 1 -1", "-ERR"),
        ("dele 2", "+OK"),
        ("QUIT", "+OK"),
    ];
    Talk::with(address(&net, 1)).expect(&[&log_in[..], &steps].concat());
    assert_eq!(bob.mail(), ["1"]);

    let mut guesser = Talk::with(address(&net, 1));
    (0..3).for_each(|_| guesser.expect(&[(&auth("bob", "guess"), "-ERR")]));
    assert_eq!(guesser.line(), "");
}

#[test]
fn a_certificate_that_cannot_be_used_stops_the_start() {
    let net = Net::unstarted();
    let flags =
        ["serve", "--listen", "127.0.0.1:0", "--pop3", "127.0.0.1:0", "--mail-cert", &net.file("cert.pem", "text")];
    net.fails(&flags, 2, "cert.pem is no private key");
}

#[test]
fn beyond_loopback_passwords_need_tls_and_only_a_registry_s_own_servers_serve_its_users() {
    let Some(lan) = Lan::new(2) else { return };
    let (host, operator) = (lan.host(1), start().0);
    let mut net = Fleet::new(Some(lan), &[]).grown_to(2);
    net.ok(&["registry", "create", "lab", "--on", "b"]);
    for name in ["ann", "bob", "cy@lab"] {
        with_password(net.member(name), name);
    }
    let [chain, key] =
        ["mail-certificate.pem", "mail-key.pem"].map(|name| operator.data.join(name).to_str().unwrap().to_owned());
    let [smtp, pop3] = [25, 110].map(|port| format!("{}:{port}", Lan::ip(0)));
    net.kill(0);
    let server = net.serve(0, &["--smtp", &smtp, "--pop3", &pop3, "--mail-cert", &chain, "--mail-key", &key]);
    assert!(server.line().ends_with(&format!(" smtp={smtp} pop3={pop3}")));
    script(on_host(Some(host), "python3"), &["from_afar", &smtp, &pop3, &chain]);
}

#[test]
fn a_server_that_has_no_room_for_a_connection_says_to_come_back() {
    let mut net = Net::unstarted();
    (net.admin, net.flags) = (net.with_open_files(136), DOORS);
    net.restart();
    let greeting = |door| {
        let mut talk = Talk(BufReader::new(TcpStream::connect(address(&net, door)).unwrap()));
        (talk.line(), talk)
    };
    for (door, refusal) in [(0, "421 4.3.2 too many"), (1, "-ERR [SYS/TEMP] too many")] {
        let all: Vec<_> = (0..21).map(|_| greeting(door)).collect();
        assert!(all[20].0.starts_with(refusal), "{}", all[20].0);
    }
}
