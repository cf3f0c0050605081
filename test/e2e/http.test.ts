import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { expect, test } from 'vitest';
import { receiver } from '../support/receiver.js';
import { DAY, isAlive, lines, MiB, sandbox, until } from '../support/sandbox.js';

async function site(settings = {}, arrange = (box) => box) {
  const box = sandbox({ http: { listen: 0 }, task: { fileLimit: '16MiB', retainSize: 'off' }, ...settings });
  arrange(box);
  const daemon = await box.daemon();
  await until(async () => (await fetch(`${daemon.address}/readyz`)).ok);
  const token = new URL(box.cli('ui').stdout).searchParams.get('token');
  const get = (path: string) => fetch(daemon.address + path, { headers: { authorization: `Bearer ${token}` } });
  return { box, daemon, token, get };
}

test('only metrics and probes need no token, and the token is traded for a cookie', async () => {
  const { box, daemon, token } = await site();
  const status = async (path: string, headers = {}) =>
    (await fetch(daemon.address + path, { headers, redirect: 'manual' })).status;
  for (const path of ['/metrics', '/livez', '/readyz']) {
    expect(await status(path)).toBe(200);
  }
  for (const path of [
    '/',
    '/task?id=t',
    '/log?id=t',
    '/history',
    '/site.js',
    '/nothing',
    '/?token=wrong',
    '/?token=',
  ]) {
    expect(await status(path)).toBe(401);
  }
  const { headers } = await fetch(`${daemon.address}/?token=${token}`, { redirect: 'manual' });
  expect([headers.get('location'), headers.get('set-cookie')]).toEqual(['/', expect.stringContaining('HttpOnly')]);
  expect(headers.get('content-security-policy')).toContain("default-src 'none'");
  expect(await status('/', { cookie: headers.get('set-cookie').split(';')[0] })).toBe(200);
  expect([box.mode('../.tasklogs/ui-address'), daemon.stdout.includes(token)]).toEqual([0o600, false]);
});

test('metrics count kills and freed bytes, name no task, and satisfy promtool', async () => {
  const { box, daemon, get } = await site({}, (one) =>
    one.write('secret-name', { stdout: Buffer.alloc(MiB) }, 2 * DAY),
  );
  box.shell('secret-flood', 'exec >stdout; head -c 17M /dev/zero; exec sleep 60');
  await daemon.event('task.killed');
  const text = await (await get('/metrics')).text();
  for (const line of [
    /^tasklogs_kills_total 1$/m,
    /^tasklogs_kill_overshoot_bytes_count 1$/m,
    /^tasklogs_freed_bytes_total\{step="retire"\} 10\d{5}$/m,
    /^tasklogs_last_good_pass_timestamp_seconds [1-9]/m,
  ]) {
    expect(text).toMatch(line);
  }
  expect(text).not.toContain('secret');
  const lint = spawnSync('promtool', ['check', 'metrics'], { input: text, encoding: 'utf8' });
  if (!lint.error) {
    expect(lint.stdout + lint.stderr).toBe('');
  }
});

test('a request reaches only logs, never a path or a link', async () => {
  const { box, get } = await site({}, (one) =>
    fs.symlinkSync(one.file, `${one.write('t', { stdout: 'hello\n', 'keys.txt': 'x' })}/stderr`),
  );
  expect(await (await get('/log?id=t&log=stdout')).json()).toEqual({
    start: 0,
    end: 6,
    length: 6,
    pieces: [{ text: 'hello\n' }],
  });
  for (const query of [
    'id=t&log=stderr',
    'id=t&log=keys.txt',
    'id=t&log=../../agent.config.json',
    `id=t&log=${box.file}`,
    `id=${box.path('t')}`,
    'id=..',
    '',
  ]) {
    expect([query, (await get(`/log?${query}`)).status]).toEqual([query, 404]);
  }
});

test('windows of a log join up exactly, forward and backward', async () => {
  const text = lines(30_000, '😀é');
  const { get } = await site({}, (one) => one.write('t', { stdout: text }));
  const view = async (range: string) => (await get(`/log?id=t&${range}`)).json();
  let [forward, backward] = ['', ''];
  for (let one = { end: 0, length: 1, pieces: [] }; one.end < one.length; forward += one.pieces[0].text) {
    one = await view(`from=${one.end}`);
  }
  for (let one = { start: 1e9, pieces: [] }; one.start > 0; backward = one.pieces[0].text + backward) {
    one = await view(`to=${one.start}`);
  }
  expect([forward === text, backward === text]).toEqual([true, true]);
});

test('clients that hang on, or never read, do not keep the guard from killing', async () => {
  const { box, daemon, token } = await site({}, (one) => one.write('t', { stdout: lines(99_999) }));
  const request = `GET /log?id=t HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${token}\r\n\r\n`;
  const sockets = Array.from({ length: 300 }, () =>
    net
      .connect(Number(new URL(daemon.address).port), '127.0.0.1')
      .on('error', () => undefined)
      .pause(),
  );
  box.cleanups.push(() => sockets.forEach((socket) => socket.destroy()));
  await Promise.all(
    sockets.map((socket, n) => once(socket, 'connect').then(() => socket.write(n % 2 ? 'GET /' : request.repeat(500)))),
  );
  const { pid } = box.shell('flood', 'exec >stdout; yes; exec sleep 60');
  await until(() => !isAlive(pid));
  await daemon.event('task.killed');
  expect(Number(/VmHWM:\s+(\d+)/.exec(fs.readFileSync(`/proc/${daemon.child.pid}/status`, 'utf8'))[1])).toBeLessThan(
    300 * 1024,
  );
});

test('a port that is taken is reported, and the agent goes on', async () => {
  const box = sandbox({ http: { listen: new URL((await receiver()).url).host } });
  box.write('old', { stdout: 'x' }, 2 * DAY);
  const daemon = await box.daemon();
  await daemon.event('logs.retired');
  expect(daemon.events('agent.error')).toMatchObject([{ reason: expect.stringContaining('EADDRINUSE') }]);
});
