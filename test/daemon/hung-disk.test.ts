/** Disks that stop answering, frozen at every kind of call. */
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import net from 'node:net';
import { expect, onTestFinished, type TestContext, test } from 'vitest';
import { InlineWorkers } from '../../agent/inventory/workers.js';
import { disk } from '../support/disks.js';
import { DAY, isAlive, jsonLines, lines, MiB, type Sandbox, sandbox, typesOf, until } from '../support/sandbox.js';

const TASK = { fileLimit: '8MiB', retainSize: '1KiB' };

function freezer(): { freeze(path: string): void; thaw(): void } {
  const frozen: string[] = [];
  const thaw = () => frozen.splice(0).forEach((path) => execFileSync('fsfreeze', ['-u', path]));
  onTestFinished(thaw);
  return { thaw, freeze: (path) => void (execFileSync('fsfreeze', ['-f', path]), frozen.push(path)) };
}

function rootOn(box: Sandbox, context: TestContext, name: string): string {
  return box.write(`${disk(box, context, 'ext4', { name, mib: 32 })}/r`, { '.tasklogs-root': '' });
}

async function expectProtected(box: Sandbox, task: string): Promise<void> {
  const { pid } = box.shell(task, 'exec >stdout; yes; exec sleep 60');
  await until(() => !isAlive(pid));
  await until(() => fs.statSync(box.path(task, 'stdout')).size < 2048);
  await until(() => box.exists('../hooked'));
  fs.rmSync(box.path('../hooked'));
}

test('all goes on for the other disks, through a stop and a restart, while one hangs at each kind of call', async (context) => {
  const box = sandbox();
  const names = ['notice', 'trim', 'cut', 'removal'];
  const roots = Object.fromEntries(names.map((name) => [name, rootOn(box, context, name)]));
  const newRoot = `${disk(box, context, 'ext4', { name: 'start', mib: 32 })}/r`;
  const settings = {
    task: TASK,
    overrides: [{ job: 'trimmed', onLimit: 'trim' }],
    http: { listen: 0 },
    hooks: [{ exec: ['touch', `${box.dir}/hooked`] }],
    roots: [box.root, ...Object.values(roots)].map((path) => ({ path })),
  };
  box.configure(settings);
  const { freeze, thaw } = freezer();
  const daemon = await box.daemon();
  daemon.child.kill('SIGSTOP');
  box.shell(`${roots.notice}/t`, 'exec >stdout; yes | head -c 7M; exec sleep 90');
  box.write(`${roots.trim}/t`, { 'task.json': '{"job": "trimmed"}' });
  box.shell(`${roots.trim}/t`, 'exec >stdout; yes | head -c 9M; exec sleep 90');
  box.write(`${roots.cut}/t`, { stdout: lines(2000) });
  box.write(`${roots.removal}/t`, { stdout: 'a', stderr: 'b', syslog: 'c' }, 2 * DAY);
  await Promise.all([box.grownTo(`${roots.notice}/t/stdout`, 7 * MiB), box.grownTo(`${roots.trim}/t/stdout`, 9 * MiB)]);
  names.forEach((name) => freeze(`${box.dir}/${name}`));
  daemon.child.kill('SIGCONT');

  await expectProtected(box, 'first');
  expect(await daemon.event('task.warned')).toMatchObject({ type: 'task.warned' });
  await until(() => daemon.events('disk.stalled').length === 4, 60_000);
  expect(
    daemon
      .events('disk.stalled')
      .map(({ path }) => path)
      .sort(),
  ).toEqual(Object.values(roots).sort());
  expect(await (await fetch(`${daemon.address}/metrics`)).text()).toContain(
    `tasklogs_disk_stalled{disk="${roots.cut}"} 1`,
  );
  await until(() => box.cli('health').stdout.match(/is stalled/g)?.length === 4);
  expect(box.cli('health').stdout).toMatch(/^warning/);
  box.write('old', { stdout: 'x' }, 2 * DAY);
  await until(() => !box.exists('old'));

  daemon.child.kill('SIGTERM');
  await until(() => !isAlive(daemon.child.pid));
  freeze(`${box.dir}/start`);
  box.configure({ ...settings, roots: [...settings.roots, { path: newRoot }] });
  const second = await box.daemon();
  await expectProtected(box, 'second');
  second.child.kill('SIGKILL');
  await until(() => !isAlive(second.child.pid));
  const third = await box.daemon();
  await expectProtected(box, 'third');
  await until(() => third.events('disk.stalled').some(({ path }) => path === newRoot), 60_000);

  thaw();
  await until(() => !box.exists(`${roots.removal}/t`) && box.read(`${roots.cut}/t/stdout`).startsWith('[tasklogs'));
  await until(() => box.list(`${roots.cut}/t`).length === 1 && box.exists(`${newRoot}/.tasklogs-root`));
  expect(third.events('agent.error')).toEqual([]);
});

test('after the thaw, nothing more that was planned is done without checking again', async (context) => {
  const box = sandbox();
  box.root = rootOn(box, context, 'disk');
  const stateDir = disk(box, context, 'ext4', { name: 'state', mib: 32 });
  box.configure({ stateDir });
  const { freeze, thaw } = freezer();
  const daemon = await box.daemon();
  daemon.child.kill('SIGSTOP');
  box.write('t', { stdout: 'a', stderr: 'b', syslog: 'c' }, 2 * DAY);
  freeze(`${box.dir}/disk`);
  daemon.child.kill('SIGCONT');
  await daemon.event('disk.stalled');
  expect(box.cli('hold t').status).toBe(0);
  thaw();
  await daemon.event('disk.recovered');
  await until(() => box.cli('health').stdout.startsWith('ok'));
  expect(box.list('t')).toHaveLength(2);
  expect(daemon.events('logs.retired')).toEqual([]);
});

test('a disk that answers again in the middle of a pass is no error of its tasks', async () => {
  const box = sandbox({ task: TASK });
  const workers = new InlineWorkers(box.clock);
  const monitor = box.monitor({ workers });
  box.shell('t', 'exec >stdout; echo hello; exec sleep 60');
  await box.grownTo('t/stdout', 1);
  await monitor.runPass();

  workers.stalled.set(monitor.roots.devicesOf(box.root)[0], Date.now());
  const run = workers.run.bind(workers);
  workers.run = (job, input) => (job.name === 'trace' && workers.stalled.clear(), run(job, input));
  expect((await monitor.runPass()).tasks).toMatchObject([{ state: 'unknown' }]);
  expect((await monitor.runPass()).tasks).toMatchObject([{ state: 'running' }]);
  expect(typesOf(box.events)).not.toContain('agent.error');
});

test('while stateDir hangs, floods die, hooks are called and logs are cut; afterwards the journal has it all', async (context) => {
  const box = sandbox();
  const stateDir = disk(box, context, 'ext4', { name: 'state', mib: 32 });
  box.configure({ stateDir, task: TASK, hooks: [{ exec: ['touch', `${box.dir}/hooked`] }] });
  const { freeze, thaw } = freezer();
  freeze(stateDir);
  await box.daemon();
  await expectProtected(box, 'flood');
  box.write('old', { stdout: 'x' }, 2 * DAY);
  await until(() => !box.exists('old'));
  thaw();
  await until(() => jsonLines(box.cli('events --json --type task.killed,logs.retired').stdout).length === 2);
});

test('a port that is busy at the start is listened on once it is free', async () => {
  const holder = net.createServer().listen(0, '127.0.0.1');
  await until(() => holder.listening);
  const { port } = holder.address() as net.AddressInfo;
  const daemon = await sandbox({ http: { listen: port } }).daemon();
  await daemon.event('agent.error');
  holder.close();
  await until(() => daemon.log().some(({ msg }) => msg === 'listening'));
  expect((await fetch(`http://127.0.0.1:${port}/livez`)).status).toBe(200);
});
