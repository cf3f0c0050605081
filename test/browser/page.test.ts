import fs from 'node:fs';
import { type Browser, chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { attempt, reusedJvm } from '../support/hadoop.js';
import { DAY, HOUR, lines, MiB, type Sandbox, sandbox, until } from '../support/sandbox.js';

let browser: Browser;
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium' });
});
afterAll(() => browser?.close());

const soon = <T>(read: () => Promise<T>) => expect.poll(read, { timeout: 20_000 });

/** Any script error, or anything that the content security policy blocks, fails the test. */
async function open(box: Sandbox, options = {}) {
  const daemon = await box.daemon();
  await until(async () => (await fetch(`${daemon.address}/readyz`)).ok, 60_000);
  const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, ...options });
  const page = await context.newPage();
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => faults.push(dialog.message()));
  page.on('console', (message) => message.text().includes('Content Security Policy') && faults.push(message.text()));
  page.on('request', (request) => request.url().startsWith(daemon.address) || faults.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(box.cli('ui').stdout.trim());
  const names = () => page.locator('#tasks tbody td:first-child a').allTextContents();
  return { daemon, page, names, log: () => page.locator('#log').textContent() };
}

const node = (settings = {}) => sandbox({ http: { listen: 0 }, ...settings });

test('the overview refreshes itself, and shows who fills the disk, a kill and an eviction', async () => {
  const box = node({
    root: { pattern: '{user}/{job}/{task}', seal: 'always' },
    task: { fileLimit: '64MiB', retainSize: '16MiB' },
    node: { cumulativeLimit: '105MiB', minFreeSpace: '1GiB' },
  });
  const finished = {
    'etl/nightly/load-orders': 14,
    'etl/nightly/load-customers': 9,
    'search/index/merge-3': 12,
    'reports/weekly/render': 3,
  };
  Object.entries(finished).forEach(([folder, mib], n) =>
    box.write(folder, { stdout: Buffer.alloc(mib * MiB, 'x') }, (9 - n) * HOUR),
  );
  const { daemon, page, names } = await open(box);
  expect(page.url()).toBe(`${daemon.address}/`);

  box.shell(
    'ml/train/epoch-7',
    'exec >stdout; for i in $(seq 110); do head -c 512K /dev/zero; sleep 0.07; done; while echo .; do sleep 0.1; done',
  );
  box.shell('search/index/crawl-12', 'exec >stdout; for i in $(seq 500); do seq 4000; sleep 0.1; done');
  await box.grownTo('ml/train/epoch-7/stdout', 15 * MiB);
  box.shell('etl/backfill/debug-dump', 'exec >stdout; yes; exec sleep 60');
  await daemon.event('logs.evicted');
  await box.grownTo('ml/train/epoch-7/stdout', 55 * MiB);
  await soon(() => page.locator('#events').textContent()).toMatch(/task\.warned\s*epoch-7/);
  expect((await names())[0]).toBe('epoch-7');
  expect(await page.locator('#tasks tbody tr').first().textContent()).toMatch(/running.*MiB.*%.*\/s.*%.*iB/s);
  expect(
    await Promise.all(['kill', 'eviction'].map((kind) => page.locator(`.chart line.${kind}`).count())),
  ).not.toContain(0);
  if (process.env.SCREENSHOT) {
    await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });
  }
});

test('tasks are sorted, filtered and paged, by keyboard alone', async () => {
  const box = node();
  for (let n = 0; n < 3000; n++) {
    box.write(`t${String(n).padStart(4, '0')}`, { stdout: n === 1234 ? lines(9000) : '' });
  }
  const { page, names } = await open(box);
  const press = async (name: string) => {
    await page.getByRole('link', { name, exact: true }).focus();
    await page.keyboard.press('Enter');
  };
  expect((await names())[0]).toBe('t1234');
  await press('Task');
  await soon(names).toContain('t0000');
  await press('Last');
  await soon(names).toContain('t2999');
  await page.getByLabel('Task or job').focus();
  await page.keyboard.type('t077\n');
  await soon(names).toEqual(Array.from({ length: 10 }, (_, n) => `t077${n}`));

  await page.getByRole('link', { name: 't0775' }).focus();
  box.write('t077x', { stdout: '' });
  await soon(names).toContain('t077x');
  expect(await page.evaluate(() => document.activeElement.textContent)).toBe('t0775');
});

test('the viewer follows a running log, and names and content stay text', async () => {
  const box = node();
  const name = `<img src=x onerror=alert(1)>"'&`;
  box.shell(
    name,
    String.raw`mkfifo ../../go; exec >stdout; printf '<script>alert(2)</script>\033[31m\n'; read -r <../../go; echo later; exec sleep 60`,
  );
  await box.grownTo(`${name}/stdout`, 1);
  const { page, log } = await open(box);
  await page.getByRole('link', { name }).click();
  await soon(log).toBe('<script>alert(2)</script>\\x1B[31m\n');
  fs.writeFileSync(`${box.dir}/go`, '\n');
  await soon(log).toMatch(/m\nlater\n$/);
  expect([await page.locator('h1').textContent(), await page.locator('img').count()]).toEqual([name, 0]);
});

test('an attempt is read through its index, with a mark where bytes were removed', async () => {
  const box = node({ layout: 'hadoop', task: { retainSize: 150 } });
  reusedJvm(box, ['A'.repeat(200), 'B'.repeat(100), 'C'.repeat(225)], { logs: ['stdout'] });
  const { page, log } = await open(box);
  await page
    .locator('#tasks')
    .getByRole('link', { name: attempt(0) })
    .click();
  await page.getByRole('link', { name: attempt(2) }).click();
  expect(await page.locator('[aria-current=true]').allTextContents()).toEqual([attempt(2), 'stdout']);
  await soon(log).toBe(`75 B removed here${'C'.repeat(150)}`);
  expect(await page.locator('#details').textContent()).toMatch(/Expires.*retainSize150 Btask\.retainSize/s);
});

test('a trimmed log of 5 GiB opens at its end, and can be read from its start', async () => {
  const box = node();
  const fd = fs.openSync(`${box.write('big')}/stdout`, 'w');
  box.cleanups.push(() => fs.closeSync(fd));
  fs.writeSync(fd, lines(20_000, 'head'));
  fs.writeSync(fd, lines(20_000, 'tail'), 5 * 1024 * MiB);
  const { page, log } = await open(box);
  await page.getByRole('link', { name: 'big' }).click();
  await soon(log).toMatch(/tail 19999\n$/);
  await page.getByRole('button', { name: 'Start' }).click();
  await soon(log).toMatch(/^head 0\n/);
  const position = () => page.locator('#position').textContent();
  for (let window = 0; window < 4; window++) {
    const before = await position();
    await page.getByRole('button', { name: 'Later' }).click();
    await soon(position).not.toBe(before);
  }
  expect((await log()).slice(0, 40)).toMatch(/^5 GiB removed heretail 0\n/);
});

test('job history is searched, and a job has a summary', async () => {
  const box = node({ history: { incoming: 'in', done: 'done' } });
  const file = (n: number, user: string) => [
    `job_1700000000000_000${n}-1700000001000-${user}-%3Cb%3Ecount-1700000009000-4-1-SUCCEEDED-default-1700000002000.jhist`,
    '',
  ];
  box.write('../in', Object.fromEntries([file(1, 'ann'), file(2, 'bob')]), DAY);
  box.cli('sweep');
  const { page } = await open(box);
  await page.getByRole('link', { name: 'Job history' }).click();
  await page.getByLabel('User').fill('bob');
  await page.keyboard.press('Enter');
  await soon(() => page.locator('tbody a').allTextContents()).toEqual(['job_1700000000000_0002']);
  await page.locator('tbody a').click();
  await soon(() => page.locator('main').textContent()).toMatch(/Name<b>countUserbob.*Maps4 finished/);
});

test('it is dark when asked, fits a narrow screen, and is closed without the cookie', async () => {
  const box = node();
  box.write('a-task-with-a-rather-long-name-that-does-not-break-'.repeat(2), { stdout: lines(50) });
  const { page, daemon } = await open(box, { colorScheme: 'dark', viewport: { width: 360, height: 700 } });
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  expect([await page.evaluate(() => getComputedStyle(document.body).backgroundColor), await overflow()]).toEqual([
    'rgb(17, 20, 24)',
    0,
  ]);
  await page.locator('#tasks tbody a').click();
  await page.locator('#log').waitFor();
  expect(await overflow()).toBe(0);
  await page.context().clearCookies();
  expect((await page.goto(daemon.address)).status()).toBe(401);
});
