import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { disk, fill, rootOnDisk } from '../support/disks.js';
import {
  allocated,
  CLI,
  DAY,
  IS_ROOT,
  isAlive,
  jsonLines,
  MiB,
  NEEDS_ROOT,
  type Sandbox,
  sandbox,
  typesOf,
  until,
} from '../support/sandbox.js';

const LIMIT = { task: { fileLimit: '16MiB', retainSize: '1KiB' } };
/** With no second pass, only the guard can have acted. */
const GUARD_ONLY = { ...LIMIT, timing: { interval: '1h' } };

/** The flood's own bound ends only `yes`. The shell then lives on unless the agent kills it. */
async function expectFloodKilled(box: Sandbox, task = 'flood', before = 'exec >>stdout') {
  const { pid } = box.shell(task, `${before}; yes; exec sleep 60`);
  await until(() => !isAlive(pid));
}

test('a run that floods is warned, killed and told why, and its log is then cut and sealed', async () => {
  const box = sandbox({ task: { fileLimit: '128MiB', retainSize: '1KiB', warnAt: '20%' } });
  const daemon = await box.daemon();
  const run = box.launch(['run', '--task', 'y', '--', 'yes']);
  expect(await run.exit).toBe(143);
  expect(run.stderr).toMatch(/warning: stdout is .*\n.*killed: stdout is .* over the fileLimit of 128 MiB/);
  await daemon.event('logs.truncated');
  expect(typesOf(daemon.events())).toEqual(['task.warned', 'task.killed', 'logs.truncated']);
  await until(() => box.mode('y/stdout') === 0o444);
  expect(box.cli('logs y').stdout).toMatch(/^\[tasklogs: \d+ bytes removed\]\n(y\n){512}$/);
  expect(box.cli('status').stdout).toMatch(/\ny +\S+ +sealed/);
  expect(daemon.log()[0]).toMatchObject({ msg: 'limits in force', limits: { fileLimit: '128 MiB' } });
  expect(await daemon.stop()).toBe(0);
});

test.for([
  ['ignores SIGTERM', `trap '' TERM; exec >>stdout`],
  ['has unlinked its log at once', 'exec >stdout; rm stdout'],
  ['unlinks its log after a quiet while', 'exec >stdout; echo hi; sleep 0.5; rm stdout'],
  ['has removed its whole directory', 'exec >stdout; echo hi; sleep 0.5; rm -r "$PWD"'],
  ['writes in a subdirectory made later', 'sleep 0.5; mkdir sub; sleep 0.2; exec >sub/app.log'],
  ['rotates its log', 'exec >stdout; echo hi; sleep 0.3; mv stdout stdout.1; exec >stdout'],
  ['redirects its output long after it started', 'sleep 2.5; exec >stdout'],
])('the guard kills a flood that %s', async ([, before]) => {
  const box = sandbox({ ...GUARD_ONLY, timing: { interval: '1h', killGrace: '10m' } });
  const daemon = await box.daemon();
  await expectFloodKilled(box, 'flood', before);
  expect(await daemon.event('task.killed')).toMatchObject({ task: 'flood' });
});

test('the guard finds a task that ran before it started, and a finished one that comes back', async () => {
  const box = sandbox(GUARD_ONLY);
  box.write('back', { stdout: 'old\n' });
  const { pid } = box.shell('early', 'mkfifo ../../go; exec >stdout; read -r <../../go; yes; exec sleep 60');
  await until(() => box.exists('early/stdout'));
  await box.daemon();
  fs.writeFileSync(`${box.dir}/go`, '\n');
  await until(() => !isAlive(pid));
  await expectFloodKilled(box, 'back');
});

test('a flood that cannot be killed is trimmed again and again, and said once', async () => {
  const box = sandbox(GUARD_ONLY);
  const daemon = await box.daemon();
  const write =
    'const fs=require("fs"),b=Buffer.alloc(1<<20,121); for(let i=0;i<200;i++)fs.writeSync(5,b); setTimeout(()=>{},60000)';
  const { pid } = box.shell('t', `exec 5>>stdout; exec ${process.execPath} -e '${write}'`);
  await box.grownTo('t/stdout', 200 * MiB);
  await until(() => allocated(box.path('t/stdout')) <= 16 * MiB);
  await daemon.event('task.trimmed');
  expect(typesOf(daemon.events()).filter((type) => type !== 'task.warned')).toEqual([
    'task.unkillable',
    'task.trimmed',
  ]);
  expect(isAlive(pid)).toBe(true);
});

test('a flood is killed while thousands of tasks are being retired', async () => {
  const box = sandbox(GUARD_ONLY);
  for (let n = 0; n < 8000; n++) {
    box.write(`old${n}`, { stdout: '' }, 2 * DAY);
  }
  const { pid } = box.shell('flood', 'mkfifo ../../go; exec >stdout; read -r <../../go; yes; exec sleep 60');
  await until(() => box.exists('flood/stdout'));
  const daemon = await box.daemon();
  await daemon.event('logs.retired');
  fs.writeFileSync(`${box.dir}/go`, '\n');
  await until(() => daemon.events('logs.retired').length === 8000, 60_000);
  const types = typesOf(daemon.events());
  expect(isAlive(pid)).toBe(false);
  expect(types.indexOf('task.killed')).toBeGreaterThan(types.indexOf('logs.retired'));
  expect(types.indexOf('task.killed')).toBeLessThan(types.lastIndexOf('logs.retired'));
});

test('the guard trims tasks that together would fill the disk between passes', async (context) => {
  const box = sandbox();
  rootOnDisk(box, context, 'tmpfs', { mib: 100 });
  box.configure({ task: { retainSize: '1MiB' }, node: { minFreeSpace: '50%' }, timing: { interval: '1h' } });
  const daemon = await box.daemon();
  for (const task of ['a', 'b']) {
    box.shell(task, 'exec >stdout; for i in $(seq 150); do head -c 1M /dev/zero || exit; sleep 0.01; done; touch done');
  }
  await until(() => box.processes().length === 1);
  expect([box.exists('a/done'), box.exists('b/done')]).toEqual([true, true]);
  expect(await daemon.event('task.trimmed')).toMatchObject({ setting: 'minFreeSpace' });
});

test('without inotify watches it says so, and still kills', async ({ skip }) => {
  const box = sandbox(GUARD_ONLY);
  // The limit is lowered only inside a user namespace of the test's own.
  const starve = ['-Ur', 'bash', '-c', 'ulimit -f 262144; echo 0 >/proc/sys/user/max_inotify_watches && eval "$0"'];
  try {
    execFileSync('unshare', [...starve, 'true'], { stdio: 'ignore' });
  } catch {
    skip('it needs user namespaces');
  }
  const script = `${process.execPath} ${CLI} start >log & until grep -q '"ready"' log; do sleep 0.05; done; mkdir logs/t; sh -c 'yes; sleep 60' >logs/t/stdout; wait`;
  box.spawn('unshare', [...starve, script], { stdio: 'ignore' });
  await until(() => box.exists('../log') && box.read('../log').includes('task.killed'));
  expect(box.read('../log')).toContain('inotify watches have run out');
});

test('after an overflow of the inotify queue it says so, and misses no task', async () => {
  const box = sandbox(GUARD_ONLY);
  const daemon = await box.daemon();
  daemon.child.kill('SIGSTOP');
  await until(() => fs.readFileSync(`/proc/${daemon.child.pid}/stat`, 'utf8').includes(') T '));
  const most = Number(fs.readFileSync('/proc/sys/fs/inotify/max_queued_events', 'utf8'));
  fs.writeFileSync(box.path('.0'), '');
  for (let n = 0; n < most + 2000; n++) {
    fs.renameSync(box.path(`.${n % 2}`), box.path(`.${(n + 1) % 2}`));
  }
  const { pid } = box.shell('t', 'exec >stdout; head -c 20M /dev/zero; exec sleep 60');
  await box.grownTo('t/stdout', 20 * MiB);
  daemon.child.kill('SIGCONT');
  await daemon.event('agent.error');
  await daemon.event('task.killed');
  expect([isAlive(pid), daemon.events('agent.error')]).toMatchObject([
    false,
    [{ reason: expect.stringContaining('overflowed') }],
  ]);
});

test.for(['', '{"timeMs": 17', '\0\xff garbage'])('it enforces with state files that hold %j', async (text) => {
  const box = sandbox(LIMIT);
  box.write(
    '../.tasklogs',
    Object.fromEntries(['tasks.jsonl', 'last-pass.json', 'controls.json', 'events.jsonl'].map((name) => [name, text])),
  );
  await box.daemon();
  await expectFloodKilled(box);
  await until(() => jsonLines(box.cli('events --type task.killed --json').stdout).length === 1);
});

test('it enforces when its own disk refuses every write', async (context) => {
  const box = sandbox();
  const stateDir = disk(box, context, 'tmpfs', { mib: 1 });
  fill(stateDir);
  box.configure({ ...LIMIT, stateDir, http: { listen: 0 }, hooks: [{ exec: ['touch', `${box.dir}/hooked`] }] });
  box.write('old', { stdout: 'x' }, 2 * DAY);
  const daemon = await box.daemon();
  await expectFloodKilled(box);
  await daemon.event('logs.truncated');
  await until(() => box.exists('../hooked'));
  await until(() => daemon.events('agent.error').some(({ reason }) => reason.includes('cannot be saved')));
  expect([
    box.list(),
    daemon.events('agent.error').filter(({ reason }) => reason.includes('cannot be saved')).length,
  ]).toEqual([['flood'], 1]);
  expect(await (await fetch(`${daemon.address}/metrics`)).text()).toMatch(
    /dropped_lines_total\{outlet="journal"\} [1-9]/,
  );
});

test.for([
  ['/dev/full', '>/dev/full', true],
  ['closed', '>&-', false],
  ['a pipe whose reader has gone', '> >(exit)', true],
  ['a pipe that nobody reads', '> >(exec sleep 100)', true],
] as const)(
  'it enforces, counts dropped lines and obeys SIGTERM when its stdout is %s',
  async ([, redirect, drops]) => {
    const box = sandbox({ ...LIMIT, http: { listen: 0 } });
    for (let n = 0; n < 6000; n++) {
      box.write(`${'t'.repeat(240)}${n}`, {}, 2 * DAY);
    }
    const child = box.shell('..', `exec ${process.execPath} ${CLI} start ${redirect}`);
    await until(() => box.list().length === 0);
    await expectFloodKilled(box);
    const metrics = await (await fetch(new URL('/metrics', box.cli('ui').stdout))).text();
    expect(/dropped_lines_total\{outlet="log"\} [1-9]/.test(metrics)).toBe(drops);
    child.kill('SIGTERM');
    await until(() => child.exitCode !== null);
    expect(child.exitCode).toBe(0);
  },
);

test('it starts unaided after SIGKILL, and a second agent exits and says who holds the root', async () => {
  const box = sandbox();
  const first = await box.daemon();
  first.child.kill('SIGKILL');
  await first.exit;
  const { child } = await box.daemon();
  for (const command of ['start', 'sweep']) {
    expect(box.cli(command)).toMatchObject({
      status: 1,
      stderr: `tasklogs: another agent, pid ${child.pid}, holds the root ${box.root}\n`,
    });
  }
  expect(box.cli('sweep --dry-run').status).toBe(0);
});

test('a task that has long been silent is still seen to write, and finishes only after it has ended', async () => {
  const box = sandbox({ task: { retainSize: '4KiB' }, node: { cumulativeLimit: '1MiB' } });
  const script = 'mkfifo ../../go; exec >stdout; echo hi; read -r <../../go; yes | head -c 2M; read -r <../../go';
  const startMs = Date.now();
  const daemon = await box.daemon();
  box.shell('t', script);
  await until(() => Date.now() - startMs > 6500);
  fs.writeFileSync(`${box.dir}/go`, '\n');
  await daemon.event('node.pressure');
  const endMs = Date.now();
  fs.writeFileSync(`${box.dir}/go`, '\n');
  expect(Date.parse((await daemon.event('logs.truncated')).finishedAt)).toBeGreaterThan(endMs - 2000);
});

test('a lock that a shell has left on a root is no agent', async ({ skip }) => {
  skip(!IS_ROOT, NEEDS_ROOT);
  const box = sandbox(LIMIT);
  box.shell('', 'exec 9<.; flock 9; touch ../locked; exec sleep 60');
  await until(() => box.exists('../locked'));
  await box.daemon();
  await expectFloodKilled(box);
});

test('SIGHUP applies a good file to running tasks, and keeps the old settings over a bad one', async () => {
  const box = sandbox(GUARD_ONLY);
  const daemon = await box.daemon();
  const { pid } = box.shell('t', 'exec >stdout; head -c 2M /dev/zero; exec sleep 60');
  fs.writeFileSync(box.file, '{"roots": [{"path": "logs"}], "task": {"fileLimit": "1,5MB"}}');
  daemon.child.kill('SIGHUP');
  expect((await daemon.event('agent.error')).reason).toMatch(/old settings stay.*task\.fileLimit/);
  await expectFloodKilled(box);
  expect(isAlive(pid)).toBe(true);
  expect([box.cli('pause --resume').status, box.cli('events').stdout]).toEqual([
    0,
    expect.stringContaining('old settings stay'),
  ]);
  box.configure({ task: { fileLimit: '1MiB' } });
  daemon.child.kill('SIGHUP');
  await until(() => !isAlive(pid));
});

test('a root that appears, or is replaced, later is guarded too', async () => {
  const box = sandbox({ ...LIMIT, layout: 'hadoop' });
  fs.rmdirSync(box.root);
  const daemon = box.launch(['start']);
  await daemon.event('agent.error');
  expect(daemon.log().map(({ msg }) => msg)).toContain('waiting');
  expect(daemon.log().map(({ msg }) => msg)).not.toContain('ready');
  for (const n of [1, 2]) {
    fs.rmSync(box.root, { recursive: true, force: true });
    await expectFloodKilled(box, `attempt_1_1_m_${n}_0`);
    await until(() => daemon.events('logs.truncated').length === n);
  }
  expect(daemon.events('task.killed')).toHaveLength(2);
  expect(daemon.log().map(({ msg }) => msg)).toContain('ready');
});

test('a dry run says each thing once, and changes no task', async () => {
  const box = sandbox({ ...LIMIT, http: { listen: 0 } });
  box.write('old', { stdout: 'x' }, 2 * DAY);
  box.write('big', { stdout: 'x'.repeat(9000) });
  const daemon = await box.daemon(['--dry-run']);
  const { pid } = box.shell('t', 'exec >stdout; head -c 20M /dev/zero; exec sleep 60');
  await daemon.event('task.killed');
  await until(async () =>
    /pass_duration_seconds_count ([6-9]|\d\d)/.test(await (await fetch(`${daemon.address}/metrics`)).text()),
  );
  const events = daemon.events().filter(({ type }) => type !== 'task.warned');
  expect(events.map(({ type, dryRun }) => `${type} ${dryRun}`).sort()).toEqual([
    'logs.retired true',
    'logs.truncated true',
    'task.killed true',
  ]);
  expect([isAlive(pid), box.list(), box.list('t'), box.read('big/stdout').length]).toEqual([
    true,
    ['big', 'old', 't'],
    ['stdout'],
    9000,
  ]);
  expect(box.cli('events --type logs.retired').stdout).toContain('(dry run)');
});

test('while paused it only reports, and it acts again once resumed', async () => {
  const box = sandbox(LIMIT);
  const daemon = await box.daemon();
  expect(box.cli('pause --for 1h').status).toBe(0);
  box.write('../old', { stdout: 'x' }, 2 * DAY);
  fs.renameSync(box.path('../old'), box.path('old'));
  const { pid } = box.shell('t', 'exec >stdout; head -c 20M /dev/zero; exec sleep 60');
  expect(await Promise.all(['task.killed', 'logs.retired'].map((type) => daemon.event(type)))).toMatchObject([
    { dryRun: true },
    { dryRun: true },
  ]);
  expect([isAlive(pid), box.exists('old'), box.cli('health').stdout]).toEqual([
    true,
    true,
    expect.stringMatching(/^warning: .*paused/),
  ]);
  box.cli('pause --resume');
  await until(() => !isAlive(pid) && !box.exists('old'));
});

test('it tells systemd that it is ready, alive, reloading and stopping', async () => {
  const box = sandbox();
  const listen = `
    const libc = require('koffi').load(null), buffer = Buffer.alloc(999);
    const fd = libc.func('int socket(int, int, int)')(1, 2, 0), address = Buffer.from('\\x01\\0' + process.argv[1]);
    libc.func('int bind(int, void *, int)')(fd, address, address.length);
    for (const recv = libc.func('long recv(int, void *, size_t, int)'); ; ) console.log(buffer.toString('utf8', 0, recv(fd, buffer, 999, 0)));`;
  let heard = '';
  box
    .spawn(process.execPath, ['-e', listen, `${box.dir}/notify`], { cwd: process.cwd() })
    .stdout.on('data', (text) => (heard += text));
  await until(() => box.exists('../notify'));
  const daemon = await box.daemon([], { env: { NOTIFY_SOCKET: `${box.dir}/notify`, WATCHDOG_USEC: '200000' } });
  await until(() => heard.startsWith('READY=1\nWATCHDOG=1\n'));
  daemon.child.kill('SIGHUP');
  await until(() => /RELOADING=1\nMONOTONIC_USEC=\d+\nREADY=1/.test(heard));
  expect(await daemon.stop()).toBe(0);
  await until(() => heard.includes('STOPPING=1'));
});

test('a node with no roots archives job history, in the daemon and in a sweep', async () => {
  const box = sandbox({ roots: [], history: { incoming: 'in', done: 'done' } });
  const job = (n: number) => ({
    [`job_1700000000000_000${n}-1700000001000-ann-wc-1700000009000-1-1-SUCCEEDED-default-1700000002000.jhist`]: '',
  });
  box.write('../in', job(1), DAY);
  expect(box.cli('sweep').stdout).toContain('History: added 1.');
  await box.daemon();
  box.write('../in', job(2), DAY);
  await until(() => jsonLines(box.cli('history search --json').stdout).length === 2);
});

test('a task with more files than the limit is still seen to run, and its flood is killed', async () => {
  const box = sandbox(GUARD_ONLY);
  box.write(
    'wide',
    { ...Object.fromEntries(Array.from({ length: 10_010 }, (_, n) => [`f${n}`, ''])), 'logs/app.log': '' },
    2 * DAY,
  );
  const { pid } = box.shell(
    'wide',
    'mkfifo ../../go; exec >>logs/app.log; touch ../../ready; read -r <../../go; yes; exec sleep 60',
  );
  await until(() => box.exists('../ready'));
  const daemon = await box.daemon();
  await daemon.event('agent.error');
  fs.writeFileSync(`${box.dir}/go`, '\n');
  await until(() => !isAlive(pid));
  expect(box.exists('wide/f1')).toBe(true);
});

test("another user's lock on the root does not keep the agent from starting", async ({ skip }) => {
  skip(!IS_ROOT, NEEDS_ROOT);
  const box = sandbox();
  const locker = box.shell('', 'exec flock --shared . sleep 60', { uid: 61_001 });
  await until(() => fs.readFileSync('/proc/locks', 'utf8').includes(` ${locker.pid} `));
  expect(box.cli('sweep').status).toBe(0);
});
