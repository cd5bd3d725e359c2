// Uses the console as a person does. Arguments: a function below, the gateway's link, and the `vinelog` binary.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { chromium } from "playwright-core";

const [name, link, binary] = process.argv.slice(2);
const origin = new URL(link).origin;
const MARKUP = "<img src=x onerror=alert(1)>";
const vinelog = (args, input) => execFileSync(binary, args, { input, encoding: "utf8" }).trim();

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"],
});
const context = await browser.newContext({ timezoneId: "UTC" });
context.setDefaultTimeout(30_000);
const page = await context.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().includes(origin) || faults.push(`it loaded ${request.url()}`));
page.on("request", (request) => request.url().split("#")[0].includes("vlt_") && faults.push("a token was in an address"));
page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push("a script ran")));

const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
const follow = (name) => page.getByRole("link", { name }).first().click();
const press = (name) => page.getByRole("button", { name, exact: true }).first().click();

async function downloaded(name) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(name)]);
  return readFileSync(await download.path(), "utf8");
}

const tests = {
  async log() {
    await page.goto(link);
    await see("2,665");
    assert(!page.url().includes("token"));
    await page.getByRole("searchbox").first().fill("ROOM");
    await page.getByRole("link", { name: "yard" }).waitFor({ state: "detached" });
    await follow("office/room");
    await see("2,665 verified records");
    await page.getByLabel("Field").selectOption("CO2");
    await page.locator(".u-legend", { hasText: "CO2" }).waitFor();

    const plot = await page.locator(".u-over").boundingBox();
    await page.mouse.move(plot.x + 1, plot.y + 50);
    await page.locator(".u-legend", { hasText: /2015-02-02 14:[12].*CO27\d\d/ }).waitFor();
    await page.mouse.down();
    await page.mouse.move(plot.x + plot.width / 10, plot.y + 50, { steps: 4 });
    await page.mouse.up();
    const count = Number((await page.getByText(/^2\d\d verified records/).textContent()).slice(0, 3));
    assert.equal((await downloaded("Export CSV")).trim().split("\n").length, count + 1);
    await press("Zoom in");
    await see(/^1\d\d verified records/);
    await press("All");
    await see("2,665 verified records");

    vinelog(["append", "office/room", '{"CO2":12345}']);
    await see("2,666 verified records");
    await see('{"CO2":12345}');
    const id = JSON.parse(vinelog(["info", "office/room", "--json"])).id;
    assert.equal(vinelog(["check", "-", "--log", id], await downloaded("Receipt")), '{"CO2":12345}');
    await press("Oldest");
    await see("1–10, each verified");
    await press("Verify every record");
    await see("All 2,666 records verified");
    await page.reload();
    await see("2,666 verified records");
  },

  async pages() {
    await page.setViewportSize({ width: 360, height: 700 });
    const check = async (...texts) => {
      for (const text of texts) await see(text);
      assert.equal(await page.locator("main img, main a[href^=javascript]").count(), 0);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, page.url());
    };
    await page.goto(link);
    await check(MARKUP, "2 of 3 current");
    await follow(MARKUP);
    await check("1 verified record", "does not answer", "1–3, each verified");
    assert.equal(await page.getByLabel("Field").inputValue(), MARKUP);
    assert.match(await downloaded("Export CSV"), /,'=A1,.*\n.*,1,'=1\+1,/);
    await follow("Servers");
    await check("down", "no lag");
    await follow("Usage");
    await check("alice@main", "It does not answer", /^\d+ B of /);
    await follow("People");
    await check("alice@main");
    await follow(MARKUP);
    await check("All users, through nested groups");
    await follow("alice@main");
    await check("javascript:alert(1)");
    await follow("Inbox");
    await check(MARKUP, "alice@main");
    await press("Delete");
    await check("No mail.");
  },

  async lie() {
    await page.goto(link);
    await follow("room/temp");
    const banner = page.locator("#alarm", { hasText: "room/temp@main failed verification" });
    await banner.waitFor();
    await page.locator("main .notice.bad").waitFor();
    assert.match(await page.title(), /Verification failed/);
    assert.equal(await page.locator("main :is(table, canvas, .good)").count(), 0);
    await follow("People");
    await see("None.");
    assert(await banner.isVisible());

    // A tab that has asked for nothing of the log is told too.
    const other = await context.newPage();
    await other.goto(link);
    await other.locator("#alarm").waitFor();
    await other.getByRole("button", { name: "Acknowledge" }).click();
    await other.reload();
    await other.getByText("admin@main").waitFor();
    await other.waitForResponse(/alarms/);
    assert(await other.locator("#alarm").isHidden());
  },

  async strangers() {
    await page.goto(origin);
    await page.getByLabel("Token").fill("wrong é");
    await press("Sign in");
    await see("unknown or revoked");
    const token = vinelog(["token", "create", "browser", "--console", "--append", "*"]);
    await page.getByLabel("Token").fill(token);
    await press("Sign in");
    await see("room/temp@main");

    const site = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>Another site"));
    await new Promise((resolve) => site.listen(0, new URL(origin).hostname, resolve));
    const other = await context.newPage();
    await other.goto(`http://${new URL(origin).hostname}:${site.address().port}/`);
    const outcomes = await other.evaluate(async ([records, token]) => {
      const headers = { authorization: `Bearer ${token}` };
      const attempts = [{}, { headers }, { method: "POST", body: "x", headers }, { method: "POST", body: "x", mode: "no-cors" }];
      return Promise.all(attempts.map((attempt) => fetch(records, attempt).then((response) => response.text(), () => "")));
    }, [`${origin}/v1/logs/room%2Ftemp/records`, token]);
    assert.deepEqual(outcomes, ["", "", "", ""]);
    await other.setContent(`<iframe src="${link}"></iframe>`);
    assert.equal(await other.frames()[1].locator("main").count(), 0);
    site.close();

    vinelog(["token", "revoke", "browser"]);
    await see("unknown or revoked");
    assert.equal(await page.getByText("room/temp").count(), 0);
  },
};

try {
  await tests[name]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.log(error, faults, await page.locator("body").innerText());
  process.exitCode = 1;
}
await browser.close();
process.exit();
