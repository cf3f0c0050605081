import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { DAY_MS, DIALECTS, makeJob, Site, writeFiles } from './fixtures.js';

/** A joined day of two subdirectories, and today with one closed and one open. */
async function filledSite(shortNames: boolean): Promise<Site> {
  const site = new Site({ maxFilesPerDirectory: 4, shortNames });
  site.put(...DIALECTS.map((dialect, serial) => makeJob(serial, { dialect })));
  await site.maintain();
  site.nowMs += DAY_MS;
  site.put(...DIALECTS.map((dialect, serial) => makeJob(10 + serial, { dialect })));
  await site.maintain();
  return site;
}

const INDEXES = ['2024-03-10.index', '2024-03-10--0000/index', '2024-03-10--0001/index', '2024-03-11--0000/index'];
const DAMAGE: Record<string, (file: string) => void> = {
  removed: (file) => fs.rmSync(file),
  emptied: (file) => fs.truncateSync(file),
  'cut short': (file) => fs.truncateSync(file, fs.statSync(file).size - 20),
  overwritten: (file) => fs.writeFileSync(file, 'garbage\n'),
};
const cases = Object.keys(DAMAGE).flatMap((damage) => [
  ...INDEXES.flatMap((index) => [true, false].map((shortNames) => ({ index, damage, shortNames }))),
  { index: '2024-03-11--0000/spare-index', damage, shortNames: true },
]);

test.for(cases)('$index $damage, shortNames $shortNames: no job is lost, and repair mends it', async (given) => {
  const site = await filledSite(given.shortNames);
  const before = await site.search();
  expect(before).toHaveLength(8);
  expect(await site.verify()).toEqual([]);
  DAMAGE[given.damage](path.join(site.done, given.index));
  expect(await site.search()).toEqual(before);
  expect(await site.search({ user: 'alice' })).toEqual(before);
  expect(await site.verify()).toEqual([expect.stringContaining(`${given.index} is `)]);
  expect(await site.verify(true)).toHaveLength(1);
  expect(await site.verify()).toEqual([]);
  expect(await site.search()).toEqual(before);
});

test('with every index lost, jobs with short names are rebuilt from their content', async () => {
  const site = await filledSite(true);
  const facts = async () =>
    (await site.search()).map(({ job, user, name, path, confPath }) => [job, user, name, path, confPath]);
  const before = await facts();
  for (const name of fs.readdirSync(site.done, { recursive: true, encoding: 'utf8' })) {
    if (name.endsWith('index')) {
      fs.rmSync(path.join(site.done, name));
    }
  }
  expect(await facts()).toEqual(before);
  await site.verify(true);
  expect(await site.verify()).toEqual([]);
  expect(await facts()).toEqual(before);
});

test('finds files that were removed or put in by hand, and a field that is wrong', async () => {
  const site = await filledSite(false);
  const [newest] = await site.search();
  const [gone] = (await site.search()).filter((job) => job.path.includes('2024-03-10--0000'));
  for (const file of [gone.path, gone.confPath ?? '']) {
    fs.rmSync(file);
  }
  const stray = makeJob(99);
  writeFiles(path.join(site.done, '2024-03-10--0001'), stray.files);
  const index = path.join(site.done, '2024-03-11--0000/index');
  fs.writeFileSync(index, fs.readFileSync(index, 'utf8').replace('\talice\t', '\tmallory\t'));
  expect(await site.verify(true)).toEqual([
    expect.stringContaining('2024-03-10--0000/index lists 2 files not on disk'),
    expect.stringContaining('2024-03-10--0001/index leaves out 2 files'),
    expect.stringContaining('2024-03-10.index lists 2 files not on disk'),
    expect.stringContaining('2024-03-11--0000/index is wrong about 1 file'),
  ]);
  expect(await site.verify()).toEqual([]);
  const ids = await site.ids({ user: 'alice' });
  expect(ids.slice(0, 2)).toEqual([stray.id, newest.job]);
  expect(ids).toHaveLength(8);
  expect(ids).not.toContain(gone.job);
});
