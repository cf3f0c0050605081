import fs from 'node:fs';
import { expect, test } from 'vitest';
import { APPLICATION, container, EXECUTOR, sandboxFor } from '../support/layouts.js';
import {
  allocated,
  DAY,
  isAlive,
  jsonLines,
  lines,
  MiB,
  sandbox,
  tasksOf,
  typesOf,
  until,
} from '../support/sandbox.js';

const FOLDER = `${APPLICATION}/${container(1)}`;
const APP = 'app-20260101000000-0001';

test('a container is summed over all disks, proven by its pid file, and removed from all', async () => {
  const box = sandbox();
  const roots = ['logs', 'logs2'].map((path) => ({ path, layout: 'yarn', localDirs: ['local'] }));
  box.configure({ roots, task: { allFilesLimit: '3MiB' } });
  box.write(`../logs2/${FOLDER}`, { 'syslog.1': Buffer.alloc(2 * MiB) });
  const pidFile = `${box.write(`../local/nmPrivate/${FOLDER}`)}/${container(1)}.pid`;
  const { pid } = box.shell(
    FOLDER,
    `echo $$ >${pidFile}; exec 5>>syslog; head -c 2M /dev/zero >&5; touch ready; exec sleep 60`,
  );
  await until(() => box.exists(FOLDER, 'ready'));
  expect(await box.pass()).toMatchObject([{ type: 'task.killed', setting: 'allFilesLimit' }]);
  expect(isAlive(pid)).toBe(false);
  fs.rmSync(`${box.dir}/local/nmPrivate`, { recursive: true });
  box.clock.advance(2 * DAY);
  expect(typesOf(await box.pass())).toEqual(['logs.retired']);
  expect([box.list(), box.list('../logs2')]).toEqual([[], []]);
});

test("a container's logs stay whole until its application leaves, and its script for good", async () => {
  const box = sandboxFor('yarn', { task: { retainSize: 100 }, overrides: [{ job: 'nightly*', retainHead: 20 }] });
  const script = `exec java org.apache.hadoop.mapred.YarnChild 10.0.0.1 4000 attempt_1700000000000_0001_r_000000_0 2\n${lines(100)}`;
  box.write(FOLDER, { stdout: lines(100), 'launch_container.sh': script }, 2 * DAY);
  const cache = `${box.dir}/local/usercache/carol/appcache/${APPLICATION}`;
  const job =
    '<configuration><property name="mapreduce.job.name" value="nightly-1"/><property name="tasklogs.reduce.retainSize" value="16"/></configuration>';
  box.write(`${cache}/filecache/13`, { 'job.xml': job });
  fs.symlinkSync(`${cache}/filecache/13/job.xml`, `${box.write(`${cache}/${container(1)}`)}/job.xml`);
  expect(await box.pass()).toEqual([]);
  expect(jsonLines(box.cli('status --json').stdout).at(-1)).toMatchObject({
    user: 'carol',
    held: expect.stringContaining('still on the node'),
  });

  fs.rmSync(cache, { recursive: true });
  box.write(FOLDER, { stdout: lines(100) });
  expect(await box.pass()).toMatchObject([{ type: 'logs.truncated', user: 'carol' }]);
  expect(box.read(FOLDER, 'stdout')).toBe('line 0\nline 1\n[tasklogs: 760 bytes removed]\nline 98\nline 99\n');
  expect([box.read(FOLDER, 'launch_container.sh'), box.mode(FOLDER, 'launch_container.sh') & 0o200]).toEqual([
    script,
    0o200,
  ]);
});

test("Spark's worker holds the logs and shares the group, yet only the executor and its children die", async () => {
  const box = sandboxFor('spark', { task: { fileLimit: '1MiB' } });
  const executor = `sleep 60 & echo $! >child; head -c 2M /dev/zero; wait`;
  box.write(`${APP}/0`);
  const worker = box.shell(
    '..',
    `exec 5>>logs/${APP}/0/stdout; (cd logs/${APP}/0; exec bash -c '${executor}' ${EXECUTOR} --app-id ${APP} --executor-id 0 5>&-) | cat >&5; exec sleep 60`,
  ).pid;
  const visitor = box.shell(`${APP}/0`, 'exec sleep 60').pid;
  await box.grownTo(`${APP}/0/stdout`, 2 * MiB);
  expect(await box.pass()).toMatchObject([{ type: 'task.killed', task: `${APP}/0` }]);
  expect([await box.pidIn(APP, '0/child'), worker, visitor].map(isAlive)).toEqual([false, true, true]);
});

test("an executor's jars and data are not counted, cut, sealed or removed", async () => {
  const box = sandboxFor('spark', { task: { retainSize: 100 }, node: { cumulativeLimit: '1MiB', guaranteeFor: '0s' } });
  const data = {
    'app.jar': Buffer.alloc(2 * MiB),
    'stdout-parser.jar': lines(100),
    'result.log': lines(100),
    'out/stdout': lines(100),
  };
  box.write(`${APP}/0`, {
    ...data,
    stdout: lines(100),
    'stderr--2026-01-01--10': lines(100),
    'stderr--2026-01-01--09.gz': lines(100),
  });
  box.write('driver-20260101000000-0001', { stdout: lines(100) });
  expect(tasksOf(await box.pass(), 'logs.truncated')).toHaveLength(2);
  expect([
    box.read(APP, '0/stderr--2026-01-01--10').length < 150,
    box.mode('driver-20260101000000-0001/stdout') & 0o200,
  ]).toEqual([true, 0o200]);
  box.clock.advance(2 * DAY);
  expect(typesOf([...(await box.pass()), ...(await box.pass())])).toEqual(['logs.retired', 'logs.retired']);
  expect(box.list(APP, '0')).toEqual(['app.jar', 'out', 'result.log', 'stdout-parser.jar']);
  expect([
    allocated(box.path(APP, '0/app.jar')),
    box.read(APP, '0/out/stdout'),
    box.mode(APP, '0/result.log') & 0o200,
  ]).toEqual([2 * MiB, lines(100), 0o200]);
});

test("`explain` gives the directory that holds a container's logs first", () => {
  const box = sandbox();
  box.configure({ roots: ['logs', 'logs2'].map((path) => ({ path, layout: 'yarn', localDirs: ['local'] })) });
  box.write('../local');
  const empty = box.write(FOLDER);
  const full = box.write(`../logs2/${FOLDER}`, { syslog: 'x\n' });
  expect(box.cli(['explain', container(1)]).stdout).toMatch(new RegExp(`Path +${full}\nAlso in +${empty}\n`));
});
