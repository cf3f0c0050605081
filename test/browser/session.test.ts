import fs from 'node:fs';
import { expect, test } from 'vitest';
import { DAY, lines } from '../support/sandbox.js';
import { look, node, open, signInAddress, soon, startDaemon } from './site.js';

test('a daemon that hangs, stops or is restarted is never shown as ok, and the kill before it is remembered', async () => {
  const box = node({ task: { fileLimit: '1MiB', retainSize: '4KiB' } });
  const { daemon, page, text } = await open(box);
  box.shell('flood', 'exec >stdout; yes | head -c 2M; exec sleep 60');
  await daemon.event('task.killed');
  daemon.child.kill('SIGSTOP');
  await soon(() => text('#trouble:visible')).toMatch(/not answering.*tasklogs health.*figures here are \d+ s old/s);
  expect(await text('#health')).toBe('unknown');
  await look(page, 'hung');
  daemon.child.kill('SIGCONT');
  await daemon.stop();
  await soon(() => text('#trouble')).toContain('it has stopped');

  box.configure({ http: { listen: new URL(daemon.address).host } });
  await startDaemon(box);
  await soon(() => text('#trouble')).toMatch(/restarted.*tasklogs ui/);
  await (await page.context().newPage()).goto(signInAddress(box));
  await page.bringToFront();
  await soon(() => text('#health')).toBe('ok');
  expect(await page.locator('#trouble').isHidden()).toBe(true);
  expect(await text('#events')).toMatch(/task\.killed\s+flood/);
  expect(await text('#tasks tbody')).toContain('killed');
});

test("a colleague's link to a line opens after signing in", async () => {
  const box = node();
  box.write('t', { stdout: 'out\n', stderr: lines(300) });
  const { page, openTask, text } = await open(box);
  await openTask('t');
  await page.getByRole('link', { name: 'stderr' }).click();
  await page.locator('.line', { hasText: 'line 290' }).locator('a').click();
  const link = page.url();
  await page.context().clearCookies();
  expect((await page.goto(link)).status()).toBe(401);
  expect(await text('main')).toContain('tasklogs ui');
  await look(page, 'sign-in');
  await page.goto(signInAddress(box));
  await soon(() => text('.target')).toBe('line 290');
});

test('history is searched by a part of a name, and a job has files to view and download', async () => {
  const box = node({ history: { incoming: 'in', done: 'done' } });
  const name = (n: number, job: string) =>
    `job_1700000000000_000${n}-1700000001000-ann-${job}-1700000009000-4-1-SUCCEEDED-default-1700000002000.jhist`;
  const conf = '<configuration><script>alert(1)</script></configuration>';
  const files = { [name(1, '%3Cb%3Ecount')]: '', [name(2, 'Sleep+job')]: '', 'job_1700000000000_0002_conf.xml': conf };
  box.write('../in', files, DAY);
  box.cli('sweep');
  const { page, text } = await open(box);
  await page.getByRole('link', { name: 'Job history' }).click();
  await soon(() => text('#results')).toContain('<b>count');
  await look(page, 'history');
  await page.getByLabel('Name').fill('sleep');
  await page.keyboard.press('Enter');
  await soon(() => page.locator('tbody a').allTextContents()).toEqual(['job_1700000000000_0002']);
  await page.locator('tbody a').click();
  await soon(() => text('main')).toMatch(/Name\s+Sleep job.*Maps\s+4 finished/s);
  await look(page, 'job');
  const row = page.locator('#files tr', { hasText: '_conf.xml' });
  const [download] = await Promise.all([page.waitForEvent('download'), row.getByText('Download').click()]);
  expect(fs.readFileSync(await download.path(), 'utf8')).toBe(conf);
  await row.getByText('View').click();
  await soon(() => text('body')).toBe(conf);
});
