import fs from 'node:fs';
import { expect, test } from 'vitest';
import { attempt, index, JOB, marker, readAttempt, reusedJvm } from '../support/hadoop.js';
import { DAY, isAlive, jsonLines, lines, MiB, sandbox, tasksOf, typesOf } from '../support/sandbox.js';

const HADOOP = { layout: 'hadoop', task: { retainSize: 150 } };
const ABC = ['A'.repeat(200), 'B'.repeat(100), 'C'.repeat(225)];
const xml = (values: object) =>
  `<configuration>${Object.entries(values)
    .map(([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`)
    .join('')}</configuration>`;

test.for([
  ['flat, with bare ids', { parent: '', bare: true }],
  ['per job, with paths', {}],
] as const)('each attempt of a reused JVM keeps its own tail: %s', async ([, dialect]) => {
  const box = sandbox(HADOOP);
  const folders = reusedJvm(box, ABC, dialect);
  box.write(folders[0], {
    stdout: 'abc',
    'log.index': box.read(folders[0], 'log.index').replace('stdout:0 0', 'stdout:0 1'),
  });
  for (const n of [1, 2]) {
    box.write(folders[n], { 'log.index': box.read(folders[n], 'log.index').replace('stdout:0 0', `stdout:${n} 1`) });
  }
  const before = box.read(folders[2], 'log.index');
  expect(await box.pass()).toMatchObject([{ type: 'logs.truncated', task: attempt(0), job: JOB }]);
  expect(folders.map((folder) => readAttempt(box, folder))).toEqual([
    marker(50) + 'A'.repeat(150),
    'B'.repeat(100),
    marker(75) + 'C'.repeat(150),
  ]);
  expect(box.read(folders[2], 'log.index')).toBe(before.replace('syslog:300 225', 'syslog:279 179'));
  expect(box.cli(['logs', attempt(1), 'syslog']).stdout).toBe('B'.repeat(100));
  expect(await box.pass()).toEqual([]);
});

test('a first offset above 0, a gap, a stale last length and a cleanup index hide no byte', async () => {
  const box = sandbox(HADOOP);
  const [first, second] = [attempt(0), attempt(1)];
  box.write(first, {
    syslog: `..${'A'.repeat(20)}--${'B'.repeat(200)}${'c'.repeat(10)}late`,
    'log.index': index(first, { syslog: [2, 20] }),
  });
  box.write(second, {
    'log.index': index(first, { syslog: [24, 200] }),
    'log.index.cleanup': index(first, { syslog: [224, 10] }),
  });
  await box.pass();
  expect([
    readAttempt(box, first),
    readAttempt(box, second),
    readAttempt(box, second, 'syslog', 'log.index.cleanup'),
  ]).toEqual([`..${'A'.repeat(20)}--`, marker(50) + 'B'.repeat(150), `${'c'.repeat(10)}late`]);
});

test('a length of -1 stays, and a stale length is corrected though nothing is cut', async () => {
  const box = sandbox(HADOOP);
  const [open, stale] = [attempt(0), `${attempt(1)}.cleanup`].map((name) => `${JOB}/${name}`);
  const whole = index(box.path(open), { stdout: [0, -1], stderr: [0, -1], syslog: [0, -1] });
  box.write(open, { stdout: '', stderr: '', syslog: 'x'.repeat(500), 'log.index': whole });
  box.write(stale, { syslog: 'early late', 'log.index': index(box.path(stale), { syslog: [0, 5] }) });
  await box.pass();
  expect([box.read(open, 'log.index'), readAttempt(box, open), readAttempt(box, stale)]).toEqual([
    whole,
    marker(350) + 'x'.repeat(150),
    'early late',
  ]);
});

test('a debugout that appears after sealing is cut and sealed too', async () => {
  const box = sandbox(HADOOP);
  const [home] = reusedJvm(box, ['x']);
  const monitor = box.monitor();
  await monitor.runPass();
  box.write(home, { debugout: lines(100), 'profile.out': lines(100) }, 1000);
  await monitor.runPass();
  for (const name of ['debugout', 'profile.out']) {
    expect([box.read(home, name).slice(0, 10), box.mode(home, name)]).toEqual(['[tasklogs:', 0o444]);
  }
});

test.for([
  ['empty', ''],
  ['garbage', 'LOG_DIR:x\n\0\xff'],
  ['too large', index(attempt(0)) + '\n'.repeat(9000)],
  ['past the end of the log', index(attempt(0), { syslog: [5000, 1] })],
])('a task whose index is %s is reported once and not cut, and still expires', async ([, text]) => {
  const box = sandbox(HADOOP);
  box.write(attempt(0), { syslog: lines(100), 'log.index': text });
  box.write(attempt(1), { syslog: lines(100) });
  const events = [...(await box.pass()), ...(await box.pass())];
  expect(events.map(({ type, task }) => [type, task])).toEqual([
    ['logs.truncated', attempt(1)],
    ['agent.error', attempt(0)],
  ]);
  expect(box.read(attempt(0), 'syslog')).toBe(lines(100));
  box.clock.advance(2 * DAY);
  await box.pass();
  expect(box.list()).toEqual([]);
});

test('a JVM past the limit on attempts is reported and not cut, and still expires', async () => {
  const box = sandbox(HADOOP);
  reusedJvm(box, [ABC[0], ...Array(4096).fill('x')]);
  expect(await box.pass()).toMatchObject([
    { type: 'agent.error', reason: 'its JVM ran more than 4,096 attempts, so its logs are not cut' },
  ]);
  box.clock.advance(2 * DAY);
  expect(typesOf(await box.pass())).toEqual(['logs.retired']);
  expect(box.list()).toEqual([]);
});

test("a JVM's attempts go together, when the last has expired", async () => {
  const box = sandbox(HADOOP);
  const folders = reusedJvm(box, ['a', 'b'], { ageMs: 2 * DAY });
  box.write(folders[1], { 'log.index': box.read(folders[1], 'log.index') }, DAY - 60_000);
  await box.pass();
  expect(box.list(JOB)).toHaveLength(2);
  box.clock.advance(120_000);
  expect(await box.pass()).toMatchObject([{ type: 'logs.retired', attempts: [attempt(1)] }]);
});

test('a JVM that has run n attempts gets n times the limit, and maps and reduces have their own', async () => {
  const box = sandbox({ layout: 'hadoop', map: { fileLimit: '1MiB' }, reduce: { fileLimit: '2MiB' } });
  const [home] = reusedJvm(box, ['', '', '', '']);
  const folders = [home, `${JOB}/${attempt(8)}`, `${JOB}/${attempt(9, 'r')}`];
  const pids = folders.map((folder) => box.shell(folder, 'exec >>stdout; head -c 1500K /dev/zero; exec sleep 60').pid);
  await Promise.all(folders.map((folder) => box.grownTo(`${folder}/stdout`, 1500 * 1024)));
  expect(tasksOf(await box.pass(), 'task.killed')).toEqual([attempt(8)]);
  expect(pids.map(isAlive)).toEqual([true, false, true]);
});

test('linked attempts are cut on their own disk, and removed from both sides, dangling ones too', async () => {
  const box = sandbox();
  const local = `${box.dir}/local`;
  box.configure({ ...HADOOP, root: { localDirs: [local] } });
  const real = box.write(`${local}/userlogs/${JOB}/${attempt(0)}`, {
    syslog: 'x'.repeat(500),
    'log.index': index(box.path(JOB, attempt(0)), { syslog: [0, -1] }),
  });
  box.write(JOB, { 'job-acls.xml': xml({ 'user.name': 'carol' }) });
  for (const n of [0, 1]) {
    fs.symlinkSync(real.replace(attempt(0), attempt(n)), box.path(JOB, attempt(n)));
  }
  expect(await box.pass()).toMatchObject([{ type: 'logs.truncated', user: 'carol' }]);
  expect(readAttempt(box, `${JOB}/${attempt(0)}`)).toBe(marker(350) + 'x'.repeat(150));
  box.clock.advance(2 * DAY);
  await box.pass();
  expect([box.list(), box.list(`${local}/userlogs`)]).toEqual([[], []]);
});

test("a job's own sizes come from job.xml, for maps and reduces apart, and are remembered after it is gone", async () => {
  const box = sandbox();
  const local = `${box.dir}/local`;
  box.configure({
    layout: 'hadoop',
    root: { localDirs: [local] },
    task: { fileLimit: '1MiB', retainSize: 100 },
    jobCeiling: { fileLimit: '4MiB', retainSize: '1KiB' },
  });
  const asked = {
    'tasklogs.map.fileLimit': '3MiB',
    'tasklogs.map.retainSize': '1000',
    'tasklogs.reduce.fileLimit': '5MiB',
    'tasklogs.reduce.retainSize': 'lots',
  };
  box.write(`${local}/taskTracker/carol/jobcache/${JOB}`, { 'job.xml': xml(asked) });
  const [map, reduce] = [attempt(0), attempt(0, 'r')].map((name) => `${JOB}/${name}`);
  const children = [map, reduce].map((folder) =>
    box.shell(folder, 'exec >>stdout; head -c 2M /dev/zero; exec sleep 60'),
  );
  await Promise.all([map, reduce].map((folder) => box.grownTo(`${folder}/stdout`, 2 * MiB)));
  expect(tasksOf(await box.pass(), 'task.killed')).toEqual([attempt(0, 'r')]);
  expect(box.read(reduce, 'tasklogs.txt')).toContain(
    'tasklogs.reduce.fileLimit asks for 5 MiB, above the 4 MiB that this node allows',
  );
  expect(box.read(reduce, 'tasklogs.txt')).toContain('tasklogs.reduce.retainSize is not a size');

  fs.rmSync(`${local}/taskTracker`, { recursive: true });
  await new Promise((resolve) => children[0].on('exit', resolve).kill('SIGKILL'));
  await box.pass();
  expect(box.read(map, 'stdout')).toBe(marker(2 * MiB - 1000) + '\0'.repeat(1000));
  expect(jsonLines(box.cli(['explain', attempt(0), '--json']).stdout)[0]).toMatchObject({
    user: 'carol',
    settings: expect.arrayContaining([
      { name: 'fileLimit', value: '3 MiB', source: "the job's tasklogs.map.fileLimit" },
    ]),
  });
});
