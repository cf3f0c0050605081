import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { mount } from '../support/disks.js';
import { attempt, index, JOB } from '../support/hadoop.js';
import { ALICE, BOB, cliAs, giveTo } from '../support/other-user.js';
import {
  DAY,
  IS_ROOT,
  jsonLines,
  lines,
  MiB,
  NEEDS_ROOT,
  type Sandbox,
  sandbox,
  tasksOf,
  typesOf,
  until,
} from '../support/sandbox.js';
import { intercepting } from '../support/seam.js';

const CUT = { task: { retainSize: 100 }, root: { seal: 'always' } };

/** Returns a directory outside every root, and a check that it is still as it was. */
function outside(box: Sandbox): [string, () => void] {
  const directory = box.write('../outside', { stdout: lines(100), syslog: lines(100) }, 3 * DAY);
  const state = () => ['stdout', 'syslog'].map((name) => [box.read(directory, name), box.mode(directory, name)]);
  const before = state();
  return [directory, () => expect([state(), box.list(directory)]).toEqual([before, ['stdout', 'syslog']])];
}

test('links and a FIFO among the logs lead nowhere, through truncation and removal', async () => {
  const box = sandbox(CUT);
  const [sentinel, expectIntact] = outside(box);
  const task = box.write('t', { 'own.log': lines(100) });
  fs.symlinkSync(`${sentinel}/stdout`, `${task}/stderr`);
  fs.linkSync(`${sentinel}/syslog`, `${task}/syslog`);
  fs.symlinkSync(sentinel, `${task}/sub`);
  fs.symlinkSync(sentinel, box.path('linked'));
  execFileSync('mkfifo', ['stdout', 'task.pid', 'task.json'], { cwd: task });
  expect(tasksOf(await box.pass(), 'logs.truncated')).toEqual(['t']);
  expectIntact();
  box.clock.advance(2 * DAY);
  await box.pass();
  expect(box.list()).toEqual(['linked']);
  expectIntact();
});

test("a kill's notices are not written through links", async () => {
  const box = sandbox({ task: { fileLimit: '1MiB' } });
  const [sentinel, expectIntact] = outside(box);
  box.shell(
    'soft',
    `ln -s ${sentinel}/stdout stderr; ln -s ${sentinel}/new tasklogs.txt; exec >stdout; head -c 2M /dev/zero; exec sleep 60`,
  );
  box.shell(
    'hard',
    `ln ${sentinel}/stdout stderr; ln ${sentinel}/syslog tasklogs.txt; exec >stdout; head -c 2M /dev/zero; exec sleep 60`,
  );
  await Promise.all(['soft', 'hard'].map((task) => box.grownTo(`${task}/stdout`, 2 * MiB)));
  expect(typesOf(await box.pass())).toEqual(['task.killed', 'task.killed']);
  expectIntact();
});

test.for([0, 2 * DAY])('a directory swapped for a link at any moment leads nowhere (age %i)', async (ageMs) => {
  for (const swapped of ['job', 'job/t', 'job/t/sub']) {
    for (let moment = 0, calls = 1; calls > moment; moment++) {
      const box = sandbox({ ...CUT, root: { seal: 'always', pattern: '{job}/{task}' } });
      const [sentinel, expectIntact] = outside(box);
      box.write('job/t', { stdout: lines(100), 'sub/stdout': lines(100) }, ageMs + 1000);
      const swap = () => {
        if (calls++ !== moment || !box.exists(swapped)) {
          return;
        }
        fs.renameSync(box.path(swapped), `${box.dir}/aside`);
        fs.symlinkSync(sentinel, box.path(swapped));
      };
      calls = 0;
      await intercepting(swap, () => box.pass());
      expectIntact();
    }
  }
});

test("a LOG_DIR that names a place outside, or another user's task, changes neither", async () => {
  const box = sandbox({ layout: 'hadoop', task: { retainSize: 100 } });
  const [sentinel, expectIntact] = outside(box);
  box.write(`${JOB}/${attempt(1)}`, { 'log.index': index(sentinel, { syslog: [0, 790] }) });
  fs.symlinkSync(sentinel, box.path(JOB, attempt(2)));
  const victim = box.write(`${JOB}/${attempt(3)}`, {
    syslog: 'x'.repeat(90),
    'log.index': index(attempt(3), { syslog: [0, 90] }),
  });
  if (IS_ROOT) {
    giveTo(ALICE, box.write(`${JOB}/${attempt(4)}`, { 'log.index': index(victim, { syslog: [10, 20] }) }));
  }
  expect(tasksOf(await box.pass(), 'agent.error').sort()).toEqual([attempt(1), attempt(2)]);
  expect(box.read(victim, 'log.index')).toBe(index(attempt(3), { syslog: [0, 90] }));
  box.clock.advance(2 * DAY);
  await box.pass();
  expect(box.list(JOB)).toEqual([attempt(2)]);
  expectIntact();
});

test('an unknown directory in a hadoop root is left alone, and reported once', async () => {
  const box = sandbox({ layout: 'hadoop' });
  box.write('backup', { stdout: 'x' }, 9 * DAY);
  expect([...(await box.pass()), ...(await box.pass())]).toMatchObject([
    { type: 'agent.error', path: box.path('backup') },
  ]);
  expect(box.list('backup')).toEqual(['stdout']);
});

test('a bind mount inside an expired task, or as a task, is left alone and reported once', async (context) => {
  const box = sandbox(CUT);
  const [sentinel, expectIntact] = outside(box);
  box.write('t', { stdout: 'x', stderr: '' }, 2 * DAY);
  mount(box, context, ['--bind', sentinel], box.path('t/data'));
  mount(box, context, ['--bind', sentinel], box.path('mounted'));
  const events = [...(await box.pass()), ...(await box.pass())];
  expect(events.filter(({ type }) => type === 'agent.error').map(({ reason }) => reason)).toEqual([
    'data is a mount point, so it is left alone',
    'mounted is a mount point, so it is left alone',
  ]);
  expect([box.list('t'), tasksOf(events, 'logs.retired')]).toEqual([['data'], ['t']]);
  expectIntact();
});

test('a plain root without its marker loses nothing', async () => {
  const box = sandbox();
  box.write('alice', { 'thesis.txt': 'x' }, 90 * DAY);
  fs.rmSync(box.path('.tasklogs-root'));
  const { status, stderr } = box.cli('sweep');
  expect([status, stderr, box.list()]).toEqual([1, expect.stringContaining('has no .tasklogs-root'), ['alice']]);
});

test('an agent that is not root retires its own sealed and locked task, and leaves alone what it cannot judge', () => {
  const box = sandbox();
  const own = box.write('own', { stdout: 'x', 'sub/a.log': 'y' }, 2 * DAY);
  execFileSync('chmod', ['-R', 'u=rX,go=', own]);
  if (IS_ROOT) {
    giveTo(ALICE, box.dir);
  }
  if (IS_ROOT) {
    giveTo(BOB, box.write('foreign', { stdout: 'x' }, 2 * DAY));
  }
  const events = jsonLines(box.cli('sweep --json', IS_ROOT ? cliAs(box, ALICE) : {}).stdout);
  expect([tasksOf(events, 'logs.retired'), tasksOf(events, 'agent.error')]).toEqual([
    ['own'],
    IS_ROOT ? ['foreign'] : [],
  ]);
  expect(box.list()).toEqual(IS_ROOT ? ['foreign'] : []);
});

test("a root agent names each task's user, gives them their notices, and keeps a parent that they could not make again", async ({
  skip,
}) => {
  skip(!IS_ROOT, NEEDS_ROOT);
  const box = sandbox({
    task: { fileLimit: '1MiB' },
    root: { pattern: '*/{task}' },
    overrides: [{ user: String(BOB), fileLimit: '3MiB' }],
  });
  const pids = [ALICE, BOB].map((uid) => {
    box.write(`home${uid}/t`);
    giveTo(uid, box.path(`home${uid}`));
    return box.shell(`home${uid}/t`, 'umask 077; exec >stdout; head -c 2M /dev/zero; exec sleep 60', { uid }).pid;
  });
  await Promise.all([ALICE, BOB].map((uid) => box.grownTo(`home${uid}/t/stdout`, 2 * MiB)));
  expect(await box.pass()).toMatchObject([{ type: 'task.killed', user: String(ALICE) }]);
  await until(() => box.processes().join() === String(pids[1]));
  expect(fs.statSync(box.path(`home${ALICE}/t/tasklogs.txt`))).toMatchObject({ uid: ALICE, mode: 0o100600 });
  box.clock.advance(2 * DAY);
  await box.pass();
  expect(box.list(`home${ALICE}`)).toEqual([]);
});

test('odd names are counted and removed, and stay text in JSON, hooks and the terminal', () => {
  const box = sandbox();
  box.configure({
    hooks: [{ on: ['logs.retired'], exec: ['sh', '-c', `printf '%s\\n' "$TASKLOGS_TASK" >>${box.dir}/hooked`] }],
  });
  const names = ['new\nline', `"it's" <script>`, '$(touch pwned)', '\x1b[31m\u009bred', '-rf'];
  const old = (Date.now() - 2 * DAY) / 1000;
  for (const name of [...names.map((one) => Buffer.from(one)), Buffer.from([0x61, 0xff])]) {
    const directory = Buffer.concat([Buffer.from(`${box.root}/`), name]);
    const file = Buffer.concat([directory, Buffer.from('/'), name, Buffer.from('.log')]);
    fs.mkdirSync(directory);
    fs.writeFileSync(file, 'x'.repeat(5000));
    fs.utimesSync(file, old, old);
  }
  const text = box.cli('status').stdout + box.cli('sweep --dry-run').stdout + box.cli(['explain', 'a\\xFF']).stdout;
  expect(text).toContain('a\\xFF: it finished');
  expect(text).toContain('new\\x0Aline');
  const json = box.cli('sweep --json').stdout;
  expect(text + json + box.cli('events').stdout).not.toMatch(/(?!\n)\p{Cc}/u);
  expect(tasksOf(jsonLines(json), 'logs.retired').sort()).toEqual([...names, 'a\udcff'].sort());
  expect(jsonLines(json).at(-1).freedBytes).toBeGreaterThanOrEqual(6 * 8192);
  // Five go singly, and the sixth as a summary that names no task.
  expect(box.read('../hooked')).toMatch(/^(.+\n){5}\n$/);
  expect([box.list(), fs.existsSync('/pwned')]).toEqual([[], false]);
  expect(box.cli(['explain', 'a\\xFF']).stdout).toContain('it was retired');
});
