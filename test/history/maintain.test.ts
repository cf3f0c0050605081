import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { constants } from 'node:os';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Dir } from '../../agent/linux/dir.js';
import { tryLock } from '../../agent/linux/lock.js';
import { interposing } from '../support/seam.js';
import { acrossFilesystems } from './faults.js';
import { DAY_MS, makeJob, readTree, Site, writeFiles } from './fixtures.js';

const NOTHING = { added: 0, closed: 0, retired: 0, skipped: 0 };
const jobs = (count: number) => Array.from({ length: count }, (_, serial) => makeJob(serial + 1));

test('closes a subdirectory when the next job would overfill it, and never splits a job', async () => {
  const site = new Site({ maxFilesPerDirectory: 5 });
  for (const job of [...jobs(3), makeJob(4, { crc: true })]) {
    site.put(job);
    await site.maintain();
  }
  expect(site.list()).toEqual(['2024-03-10--0000', '2024-03-10--0001', '2024-03-10--0002', 'format']);
  expect(
    site
      .list()
      .slice(0, 3)
      .map((name) => site.list(name).filter((file) => !file.endsWith('index')).length),
  ).toEqual([4, 2, 4]);
  expect(readTree(site.done)['2024-03-10--0000/index']?.trimEnd().split('\n')).toHaveLength(4);
  expect(site.list('2024-03-10--0002')).not.toContain('index');
  expect(await site.ids()).toHaveLength(4);
});

test('closes, shortens and joins when the date changes, though nothing arrives', async () => {
  const site = new Site({ shortNames: true });
  const job = makeJob(1, { crc: true });
  site.put(job);
  expect(await site.maintain()).toEqual({ ...NOTHING, added: 1 });
  site.nowMs += DAY_MS;
  expect(await site.maintain()).toEqual({ ...NOTHING, closed: 1 });
  expect(site.list()).toEqual(['2024-03-10--0000', '2024-03-10.index', 'format']);
  const [history, conf] = [`${job.id}.jhist`, job.conf];
  expect(site.list('2024-03-10--0000')).toEqual([
    `.${history}.crc`,
    `.${conf}.crc`,
    'index',
    history,
    conf,
    'spare-index',
  ]);
  expect(await site.search()).toMatchObject([
    { originalName: job.history, path: `${site.done}/2024-03-10--0000/${history}` },
  ]);
});

test('names go on sorting in creation order when the clock steps back', async () => {
  const site = new Site({ maxFilesPerDirectory: 2 });
  site.put(makeJob(1));
  await site.maintain();
  site.nowMs += DAY_MS;
  await site.maintain();
  site.nowMs -= 5 * DAY_MS;
  site.put(makeJob(2));
  await site.maintain();
  expect(site.list()).toEqual(['2024-03-10--0000', '2024-03-10--0001', 'format']);
  expect(await site.ids()).toHaveLength(2);
});

test('an empty, a garbled and an unfinished history wait a week; one with a writer waits for good', async () => {
  const site = new Site();
  const [running, open] = [makeJob(2, { dialect: '1.x', status: 'RUNNING' }), makeJob(3, { dialect: '1.x' })];
  site.put(makeJob(1), running, open);
  writeFiles(site.incoming, { job_1_0004_bob: '', job_1_0005_17_eve_x: Buffer.from([0x1f, 0x8b, 8, 0xff, 0]) });
  const fd = fs.openSync(path.join(site.incoming, open.history), 'a');
  onTestFinished(() => fs.closeSync(fd));
  expect(await site.maintain()).toEqual({ ...NOTHING, added: 1, skipped: 6 });
  site.nowMs += 8 * DAY_MS;
  expect(await site.maintain()).toMatchObject({ added: 3, skipped: 2 });
  expect((await site.search({ status: 'UNKNOWN' })).map(({ user }) => user)).toEqual(['bob', 'alice', 'eve']);
  expect(readTree(site.incoming)).toEqual(open.files);
  expect(site.reports).toEqual([]);
});

test('leaves links, FIFOs, strangers and deep trees, and takes from users’ subdirectories', async () => {
  const site = new Site();
  const [linked, piped, deep, mine, outside] = jobs(5);
  writeFiles(path.join(site.base, 'elsewhere'), outside.files);
  fs.symlinkSync(path.join(site.base, 'elsewhere'), path.join(site.incoming, 'link'));
  fs.symlinkSync(path.join(site.base, 'elsewhere', outside.history), path.join(site.incoming, linked.history));
  execFileSync('mkfifo', [path.join(site.incoming, `${piped.id}_bob`)]);
  writeFiles(path.join(site.incoming, 'done/2024'), deep.files);
  writeFiles(path.join(site.incoming, 'alice'), { ...mine.files, 'notes.txt': 'mine' });
  expect(await site.maintain()).toEqual({ ...NOTHING, added: 1, skipped: 5 });
  expect(await site.ids()).toEqual([mine.id]);
  expect(readTree(path.join(site.base, 'elsewhere'))).toEqual(outside.files);
});

test('does not take its own files when done is inside incoming', async () => {
  const site = new Site();
  site.settings.done = path.join(site.incoming, 'done');
  site.put(makeJob(1));
  await site.maintain();
  expect(await site.maintain()).toEqual(NOTHING);
  expect(await site.ids()).toHaveLength(1);
});

test('a configuration that comes after its history joins it', async () => {
  const site = new Site();
  const job = makeJob(1);
  for (const name of [job.history, job.conf]) {
    writeFiles(site.incoming, { [name]: job.files[name] });
    await site.maintain();
  }
  expect(await site.search()).toMatchObject([{ confPath: `${site.done}/2024-03-10--0000/${job.conf}` }]);
});

test('reports a lasting problem once, and looks again when the files change', async () => {
  const site = new Site();
  const job = makeJob(1);
  site.put(job);
  await site.maintain();
  writeFiles(site.incoming, { ...job.files, [job.conf]: 'different' });
  for (let turn = 0; turn < 3; turn++) {
    expect(await site.maintain()).toEqual({ ...NOTHING, skipped: 2 });
  }
  expect(site.reports).toMatchObject([{ type: 'agent.error', reason: expect.stringContaining('other content') }]);
  fs.rmSync(path.join(site.incoming, job.conf));
  expect(await site.maintain()).toEqual(NOTHING);
  expect(readTree(site.incoming)).toEqual({});
});

test('a missing incoming is reported, and the archive is still kept', async () => {
  const site = new Site();
  site.put(makeJob(1));
  await site.maintain();
  fs.rmdirSync(site.incoming);
  site.nowMs += DAY_MS;
  expect(await site.maintain()).toMatchObject({ closed: 1 });
  expect(site.reports).toMatchObject([{ path: site.incoming, reason: expect.stringContaining('ENOENT') }]);
});

test('an idle turn and a dry run change nothing', async () => {
  const site = new Site({ retainFor: DAY_MS });
  site.put(makeJob(1));
  await site.maintain();
  const changes: string[] = [];
  const watch = <Result>(work: () => Promise<Result>) => interposing((call) => changes.push(call), work);
  expect(await watch(() => site.maintain())).toEqual(NOTHING);
  site.put(makeJob(2));
  site.nowMs += DAY_MS;
  expect(await watch(() => site.maintain({ dryRun: true }))).toEqual({ ...NOTHING, added: 1, closed: 1 });
  site.nowMs += DAY_MS;
  const planned = await watch(() => site.maintain({ dryRun: true }));
  expect(changes).toEqual([]);
  expect(await site.maintain()).toEqual(planned);
});

test('gives way to another writer, and holds no lock between turns', async () => {
  const site = new Site();
  await site.maintain();
  site.put(makeJob(1));
  const other = Dir.open(site.done);
  expect(tryLock(other)).toBe(true);
  expect(await site.maintain()).toEqual(NOTHING);
  other.close();
  expect(await site.maintain()).toMatchObject({ added: 1 });
});

test('stops between jobs when aborted', async () => {
  const site = new Site();
  await site.maintain();
  site.put(...jobs(5));
  const abort = new AbortController();
  const abortAtRename = (call: string, _: unknown, proceed: () => unknown) => (
    call === 'rename' && abort.abort(), proceed()
  );
  expect(await interposing(abortAtRename, () => site.maintain({ signal: abort.signal }))).toMatchObject({ added: 1 });
  expect(fs.readdirSync(site.incoming)).toHaveLength(8);
  expect(site.reports).toEqual([]);
});

test('a job that cannot be moved is put back whole, and the others go on', async () => {
  const site = new Site();
  const [stuck, free] = jobs(2);
  site.put(stuck, free);
  await interposing(
    (call, [, name], proceed) => (call === 'rename' && name === stuck.history ? -constants.errno.EPERM : proceed()),
    () => site.maintain(),
  );
  expect(readTree(site.incoming)).toEqual(stuck.files);
  expect(await site.ids()).toEqual([free.id]);
  expect(site.reports).toMatchObject([{ reason: expect.stringContaining('EPERM') }]);
});

test('a full disk loses nothing', async () => {
  const site = new Site();
  await site.maintain();
  site.put(...jobs(3));
  const before = readTree(site.incoming);
  const full = (call: string, _: unknown, proceed: () => unknown) => {
    if (call === 'write') {
      throw Object.assign(new Error('no space left'), { code: 'ENOSPC' });
    }
    return proceed();
  };
  await interposing(full, () => acrossFilesystems(site.done, () => site.maintain()));
  expect(readTree(site.incoming)).toEqual(before);
  expect(site.reports).toMatchObject([{ reason: expect.stringContaining('no space left') }]);
  expect(await site.maintain()).toMatchObject({ added: 3 });
});

test('retires a day once all of it is past retainFor, and nothing that is not the archive’s', async () => {
  const site = new Site({ retainFor: 2 * DAY_MS });
  site.put(makeJob(1));
  await site.maintain();
  writeFiles(site.done, { '2024-03-01/keep': 'x', '2024-02-31--0000/keep': 'x' });
  fs.symlinkSync('2024-03-01', path.join(site.done, '2024-03-02--0000'));
  site.nowMs = Date.parse('2024-03-13') - 1;
  expect(await site.maintain()).toMatchObject({ retired: 0 });
  site.nowMs++;
  expect(await site.maintain()).toMatchObject({ retired: 1 });
  expect(site.list()).toEqual(['2024-02-31--0000', '2024-03-01', '2024-03-02--0000', 'format']);
  expect(site.list('2024-03-01')).toEqual(['keep']);
});

test('refuses an archive of another format', async () => {
  const site = new Site();
  writeFiles(site.done, { format: 'tasklogs-history 2\n' });
  site.put(makeJob(1));
  expect(await site.maintain()).toEqual(NOTHING);
  expect(site.reports[0]?.reason).toContain('tasklogs-history 2');
  await expect(site.search()).rejects.toThrow('knows only "tasklogs-history 1"');
});
