import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { UsageError } from '../../agent/config/usage-error.js';
import { Dir } from '../../agent/linux/dir.js';
import { tryLock } from '../../agent/linux/lock.js';
import { interposing } from '../support/seam.js';
import { acrossFilesystems } from './faults.js';
import { DAY_MS, makeJob, NOW_MS, readTree, Site, temporaryDirectory, writeFiles } from './fixtures.js';

const hasOtherFilesystem = fs.existsSync('/dev/shm') && fs.statSync('/dev/shm').dev !== fs.statSync(os.tmpdir()).dev;

test('files a dated tree by finish date, never in the future, and adds to a finished day', async () => {
  const site = new Site();
  const [old, older, future, late] = [-3, -5, 9, -3].map((days, serial) =>
    makeJob(serial, { finishMs: NOW_MS + days * DAY_MS }),
  );
  writeFiles(path.join(site.incoming, 'version-1/jt_1_/2024/03/07/000000'), { ...old.files, ...future.files });
  writeFiles(path.join(site.incoming, '2024/03/05/000000'), older.files);
  expect(await site.add([site.incoming], { byFinishDate: true })).toMatchObject({ added: 3, left: [] });
  site.put(late);
  await site.add([site.incoming], { byFinishDate: true });
  expect(site.list()).toEqual([
    ...['2024-03-05--0000', '2024-03-05.index', '2024-03-07--0000', '2024-03-07--0001', '2024-03-07.index'],
    ...['2024-03-10--0000', 'format'],
  ]);
  expect(await site.ids()).toEqual([future.id, late.id, old.id, older.id]);
});

test('a named file brings its companions, and no other job', async () => {
  const site = new Site();
  const [named, other] = [makeJob(1, { crc: true }), makeJob(2)];
  site.put(named, other);
  const result = await site.add([path.join(site.base, 'missing'), path.join(site.incoming, named.history)]);
  expect(result).toMatchObject({ added: 1, left: [{ kind: 'failed', reason: expect.stringContaining('ENOENT') }] });
  expect(readTree(site.incoming)).toEqual(other.files);
});

test('paths that overlap, and a job in two folders, add each job once', async () => {
  const site = new Site({ maxFilesPerDirectory: 2, shortNames: true });
  const jobs = [makeJob(1), makeJob(2)];
  const [a, b] = ['a', 'b'].map((name) => path.join(site.incoming, name));
  for (const folder of [a, b]) {
    for (const job of jobs) {
      writeFiles(folder, job.files);
    }
  }
  const paths = [a, site.incoming, path.join(b, jobs[0].conf), site.incoming];
  expect(await site.add(paths, { dryRun: true })).toMatchObject({ added: 2, present: 2, left: [] });
  expect(fs.existsSync(site.done)).toBe(false);
  expect(await site.add(paths)).toMatchObject({ added: 2, present: 2, left: [] });
  expect(readTree(site.incoming)).toEqual({});
});

test('copying again on a later day adds nothing, and other content is never written over', async () => {
  const site = new Site({ shortNames: true });
  const job = makeJob(1);
  site.put(job);
  await site.add([site.incoming], { copy: true });
  site.nowMs += 3 * DAY_MS;
  expect(await site.add([site.incoming], { copy: true })).toMatchObject({ added: 0, present: 1 });
  expect(readTree(site.incoming)).toEqual(job.files);
  const before = readTree(site.done);
  writeFiles(site.incoming, { [job.conf]: job.files[job.conf].toUpperCase() });
  expect(await site.add([site.incoming])).toMatchObject({ added: 0, left: [{ kind: 'conflict', files: 2 }] });
  expect(readTree(site.done)).toEqual(before);
  expect(fs.readdirSync(site.incoming)).toHaveLength(2);
});

test('two trackers’ jobs with one id are two jobs', async () => {
  const site = new Site({ shortNames: true });
  site.put(makeJob(1, { dialect: '0.20', host: 'east' }), makeJob(1, { dialect: '0.20', host: 'west' }));
  await site.add([site.incoming]);
  site.nowMs += DAY_MS;
  await site.maintain();
  expect((await site.search()).map(({ tracker }) => tracker)).toEqual(['west', 'east']);
  expect(await site.search({ tracker: 'east' })).toMatchObject([{ confPath: expect.stringContaining('east_') }]);
  expect(await site.verify()).toEqual([]);
});

test.for([
  { how: 'a rename', parent: os.tmpdir(), copy: false },
  { how: 'a copy', parent: os.tmpdir(), copy: true },
  { how: 'a move across filesystems', parent: '/dev/shm', copy: false },
])('$how keeps content, owner, mode and mtime', async ({ parent, copy }, { skip }) => {
  skip(parent === '/dev/shm' && !hasOtherFilesystem, 'there is no second filesystem');
  const site = new Site();
  const source = temporaryDirectory(parent);
  const job = makeJob(1);
  const file = path.join(source, job.history);
  const content = 'history '.repeat(400_000);
  writeFiles(source, { [job.history]: content }, 1_234_567_890_123);
  fs.chmodSync(file, 0o640);
  if (process.geteuid?.() === 0) {
    fs.chownSync(file, 1234, 5678);
  }
  const { uid, gid, mode, mtimeNs } = fs.statSync(file, { bigint: true });
  await site.add([source], { copy });
  const [found] = await site.search();
  expect(fs.statSync(found.path, { bigint: true })).toMatchObject({ uid, gid, mode, mtimeNs });
  expect(fs.readFileSync(found.path, 'utf8') === content).toBe(true);
  expect(fs.existsSync(file)).toBe(copy);
});

test('across filesystems, a file with a writer stays, and sources go only once their copies are synced', async () => {
  const site = new Site();
  await site.maintain();
  const [busy, quiet] = [makeJob(1), makeJob(2)];
  site.put(busy);
  const fd = fs.openSync(path.join(site.incoming, busy.history), 'a');
  onTestFinished(() => fs.closeSync(fd));
  const add = () => acrossFilesystems(site.done, () => site.add([site.incoming]));
  expect(await add()).toMatchObject({ added: 0, left: [{ kind: 'running' }] });
  site.put(quiet);
  const calls: string[] = [];
  await interposing(
    (call, [, name], proceed) => (calls.push(call === 'unlink' ? `unlink ${name}` : call), proceed()),
    add,
  );
  const removal = calls.indexOf(`unlink ${quiet.conf}`);
  expect(calls.slice(removal - 3, removal + 2)).toEqual([
    'sync',
    'rename',
    'sync',
    `unlink ${quiet.conf}`,
    `unlink ${quiet.history}`,
  ]);
  expect(readTree(site.incoming)).toEqual(busy.files);
});

test('waits for another writer', async () => {
  const site = new Site();
  await site.maintain();
  site.put(makeJob(1));
  const other = Dir.open(site.done);
  tryLock(other);
  let whileWaiting: string[] = [];
  const onWait = (): void => {
    whileWaiting = fs.readdirSync(site.incoming);
    other.close();
  };
  expect(await site.add([site.incoming], { onWait })).toMatchObject({ added: 1 });
  expect(whileWaiting).toHaveLength(2);
});

test('never imports from the archive itself', async () => {
  const site = new Site();
  site.put(makeJob(1));
  await site.add([site.incoming]);
  await expect(site.add([path.join(site.done, '2024-03-10--0000')])).rejects.toThrow(UsageError);
  expect(await site.add([site.base])).toMatchObject({ added: 0, present: 0, left: [] });
  expect(await site.ids()).toHaveLength(1);
});

test('a subdirectory closes though one of its files is removed just before its name is shortened', async () => {
  const site = new Site({ shortNames: true });
  const [removed, kept] = [1, 2].map((serial) => makeJob(serial, { finishMs: NOW_MS - DAY_MS }));
  site.put(removed, kept);
  const subdirectory = '2024-03-09--0000';
  await interposing(
    (call, [, , , newName], proceed) => {
      if (call === 'rename' && newName === 'spare-index') {
        fs.rmSync(path.join(site.done, subdirectory, removed.history));
      }
      return proceed();
    },
    () => site.addIncoming({ byFinishDate: true }),
  );
  expect(site.list(subdirectory)).toEqual(['index', removed.conf, `${kept.id}.jhist`, kept.conf, 'spare-index']);
});
