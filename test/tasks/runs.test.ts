/** One view of a task, from one run to the next and while its root is away. */
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test, vi } from 'vitest';
import { look } from '../../agent/linux/sys.js';
import { allocated, DAY, isAlive, jsonLines, lines, MiB, sandbox, typesOf, until } from '../support/sandbox.js';
import { python, steadily } from '../support/writers.js';

const ended = (child: { exitCode: number | null; signalCode: string | null }) =>
  until(() => child.exitCode !== null || child.signalCode !== null).then(() => child.signalCode ?? child.exitCode);

test("a second run in one directory has its own limit, not the first run's", async () => {
  const box = sandbox();
  const daemon = await box.daemon();
  await ended(box.shell('t', 'exec >stdout; echo first; exec sleep 0.7', { env: { TASKLOGS_FILE_LIMIT: '2MiB' } }));
  expect(await ended(box.shell('t', 'exec >stdout; yes | head -c 4M; exec sleep 0.7'))).toBe(0);
  const third = box.shell('t', 'exec >stdout; yes | head -c 4M; exec sleep 60', {
    env: { TASKLOGS_FILE_LIMIT: '3MiB' },
  });
  expect(await ended(third)).toBe('SIGTERM');
  expect(await daemon.event('task.killed')).toMatchObject({ limitBytes: 3 * MiB });
});

test.for([
  ['its surplus has gone', { retainSize: '1MiB' }],
  ['nothing may be dropped', { retainSize: 'off' }],
] as const)(
  "a retry that appends is not killed for the first run's bytes where %s, and is for its own",
  async ([, retain]) => {
    const box = sandbox({ task: { fileLimit: '4MiB', ...retain }, timing: { finishedAfter: '30s' } });
    const daemon = await box.daemon();
    expect(await ended(box.shell('t', `exec >>stdout; exec ${steadily(20)}`))).toMatch(/^SIG/);
    await daemon.event('task.killed');
    expect(await ended(box.shell('t', 'exec >>stdout; echo resumed; sleep 0.7; echo finished'))).toBe(0);
    expect(await ended(box.shell('t', `exec >>stdout; exec ${steadily(20)}`))).toMatch(/^SIG/);
  },
);

test('a run that follows one which ended just under the limit is not killed for crossing it', async () => {
  const box = sandbox({ task: { fileLimit: '4MiB' }, timing: { finishedAfter: '30s' } });
  await box.daemon();
  await ended(box.shell('t', 'exec >>stdout; yes | head -c 4000K; sleep 0.5'));
  expect(await ended(box.shell('t', 'exec >>stdout; sleep 0.3; yes | head -c 500K; sleep 0.7'))).toBe(0);
});

test('run after run, each small, does not make a log grow for ever', async () => {
  const box = sandbox({ task: { fileLimit: '4MiB', retainSize: '1MiB' }, timing: { finishedAfter: '30s' } });
  await box.daemon();
  const launcher = box.shell('t', 'for i in $(seq 40); do sh -c "head -c 512K /dev/zero; sleep 0.03" >>stdout; done');
  expect(await ended(launcher)).toBe(0);
  expect(allocated(box.path('t/stdout'))).toBeLessThan(12 * MiB);
});

test('each run is warned once, also across a restart of the agent', async () => {
  const box = sandbox({ task: { fileLimit: '1MiB' } });
  for (const run of [1, 2]) {
    const child = box.shell('t', `exec >stdout; yes | head -c 900K; touch ../../${run}; exec sleep 60`);
    await until(() => box.exists(`../${run}`));
    expect(typesOf([...(await box.pass()), ...(await box.pass())])).toEqual(['task.warned']);
    child.kill('SIGKILL');
    await ended(child);
    fs.truncateSync(box.path('t/stdout'));
    await box.pass();
  }
});

test('status agrees with the guard about a log that is unlinked and still written, on descriptor 3', async () => {
  const box = sandbox({ task: { fileLimit: '8MiB' } });
  const daemon = await box.daemon();
  const write = `log = open('app.log', 'ab', 0); log.write(b'hi'); time.sleep(.3); os.unlink('app.log'); log.write(b'y' * (5 << 20))
open('../../written', 'w')
while not os.path.exists('../../go'): time.sleep(.02)
log.write(b'y' * (5 << 20)); time.sleep(60)`;
  box.shell('t', `exec ${python(write)}`);
  await until(() => box.exists('../written'));
  expect(jsonLines(box.cli('status --json').stdout).at(-1)).toMatchObject({ state: 'running', sizeBytes: 5 * MiB + 2 });
  box.write('..', { go: '' });
  expect(await daemon.event('task.trimmed')).toMatchObject({ file: 'app.log' });
});

test.for([
  [
    'loses its marker',
    (root: string) => fs.rmSync(`${root}/.tasklogs-root`),
    (root: string) => fs.writeFileSync(`${root}/.tasklogs-root`, ''),
  ],
  [
    'is an empty directory for a while, as a bare mount point is',
    (root: string) => (
      fs.renameSync(root, `${root}.away`), fs.mkdirSync(root), fs.writeFileSync(`${root}/.tasklogs-root`, '')
    ),
    (root: string) => (fs.rmSync(root, { recursive: true }), fs.renameSync(`${root}.away`, root)),
  ],
] as const)('a root that %s makes the agent forget nothing', async ([, away, back]) => {
  const box = sandbox({ task: { retainSize: '1KiB' }, jobCeiling: { retainSize: '1GiB' } });
  box.write('keep', { stdout: lines(2000) });
  box.write('quiet', { stdout: 'hi\n' }, 2 * DAY);
  const children = [
    box.shell('keep', 'exec >>stdout; touch ../../1; exec sleep 60', { env: { TASKLOGS_RETAIN_SIZE: '1MiB' } }),
    box.shell('quiet', 'exec >>stdout; touch ../../2; exec sleep 60'),
  ];
  await until(() => box.exists('../1') && box.exists('../2'));
  const monitor = box.monitor();
  await monitor.runPass();
  children.forEach((child) => child.kill('SIGKILL'));
  await until(() => !children.some(({ pid }) => isAlive(pid)));
  await monitor.runPass();
  away(box.root);
  await monitor.runPass();
  await monitor.runPass();
  back(box.root);
  await monitor.runPass();
  expect(box.list()).toEqual(['keep', 'quiet']);
  expect(box.read('keep/stdout')).toBe(lines(2000));
});

test('a root that is away just when a thread opens it is opened by the next job', async () => {
  const box = sandbox();
  const monitor = box.monitor();
  const configure = monitor.workers.configure.bind(monitor.workers);
  let isMissed = false;
  monitor.workers.configure = (setup) => {
    if (isMissed || setup.roots.length === 0) {
      return isMissed ? undefined : configure(setup);
    }
    fs.renameSync(box.root, `${box.root}.away`);
    configure(setup);
    fs.renameSync(`${box.root}.away`, box.root);
    // Like the daemon's workers, it is told nothing more while the setup stays the same.
    isMissed = true;
  };
  box.write('old', { stdout: 'x' }, 2 * DAY);
  await monitor.runPass();
  expect(isMissed).toBe(true);
  expect(box.list()).toEqual([]);
});

test('a writer that moves to a new log while it is being inspected has not ended', async () => {
  const box = sandbox();
  box.write('t');
  let fd = fs.openSync(box.path('t/stdout'), 'a');
  const monitor = box.monitor();
  await monitor.runPass();
  const { control } = look;
  const asking = vi.spyOn(look, 'control').mockImplementationOnce((...args) => {
    fs.renameSync(box.path('t/stdout'), box.path('t/stdout.1'));
    fs.closeSync(fd);
    fd = fs.openSync(box.path('t/stdout'), 'a');
    return control(...args);
  });
  const { tasks } = await monitor.observe();
  asking.mockRestore();
  fs.closeSync(fd);
  expect([box.list('t'), tasks[0].state]).toEqual([['stdout', 'stdout.1'], 'running']);
});

test('a writer that moves to a new log just as it is first met is still one run, and pays for all that it wrote', async () => {
  const box = sandbox({ task: { allFilesLimit: '4MiB' }, timing: { finishedAfter: '30s' } });
  const when = (sign: string) => `until [ -e ${box.dir}/${sign} ]; do sleep 0.01; done`;
  const writer = box.shell(
    't',
    `exec >1.log; head -c 3M /dev/zero; ${when('move')}; exec >2.log; ${when('write')}; head -c 2M /dev/zero; exec sleep 60`,
  );
  const sizeOf = (log: string) => fs.statSync(box.path('t', log), { throwIfNoEntry: false })?.size;
  await until(() => sizeOf('1.log') === 3 * MiB);
  const list = look.list.bind(look);
  const listing = vi.spyOn(look, 'list').mockImplementation((fd, into) => {
    const length = list(fd, into);
    if (fs.readlinkSync(`/proc/self/fd/${fd}`) === box.path('t')) {
      listing.mockRestore();
      fs.writeFileSync(`${box.dir}/move`, '');
      execFileSync('timeout', ['10', 'sh', '-c', `until [ -e ${box.path('t/2.log')} ]; do sleep 0.01; done`]);
    }
    return length;
  });
  await box.pass();
  fs.writeFileSync(`${box.dir}/write`, '');
  await until(() => sizeOf('2.log') === 2 * MiB);
  expect(typesOf(await box.pass())).toContain('task.killed');
  expect(await ended(writer)).toBe('SIGTERM');
});
