import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { apart, crashAfter, STORAGES, storageFor, unsynced } from './faults.js';
import { DAY_MS, makeJob, NOW_MS, readTree, Site, writeFiles } from './fixtures.js';
import { rollingLog } from './spark-fixtures.js';

const EXPIRING = makeJob(90, { finishMs: NOW_MS - 30 * DAY_MS });
const EARLIER = makeJob(91, { finishMs: NOW_MS - 2 * DAY_MS });
const YESTERDAYS = makeJob(92, { dialect: '1.x' });
const ARRIVING = [
  makeJob(1, { crc: true }),
  makeJob(2, { dialect: '0.20', finishMs: NOW_MS - 2 * DAY_MS }),
  makeJob(3, { dialect: '0.22', status: 'FAILED' }),
];
const UNFINISHED = {
  ...makeJob(4, { dialect: '1.x', status: 'RUNNING' }).files,
  job_1_5_empty: '',
  job_1_6_1_u_n: '\0\x01"',
};

const WAYS: Record<string, (site: Site) => Promise<unknown>> = {
  'a pass': (site) => site.maintain(),
  'a pass across filesystems': (site) => apart(site, () => site.maintain()),
  'an import by finish date': (site) => site.addIncoming({ byFinishDate: true }),
  'a copying import': (site) => site.addIncoming({ copy: true }),
};

/** Runs `story` with one more change allowed each time, until it is no longer stopped. Returns where it was. */
async function everyCrash(story: (allowed: number) => Promise<string | undefined>): Promise<string[]> {
  const stoppedAt: string[] = [];
  await unsynced(async () => {
    for (let stopped = await story(0); stopped; stopped = await story(stoppedAt.length)) {
      stoppedAt.push(stopped);
    }
  });
  return stoppedAt;
}

async function prepare(hdfs: Site['hdfs']): Promise<Site> {
  const site = new Site({ maxFilesPerDirectory: 4, shortNames: true }, hdfs);
  site.put(EXPIRING, EARLIER, YESTERDAYS);
  await site.addIncoming({ byFinishDate: true });
  site.settings.retainFor = 20 * DAY_MS;
  site.nowMs += DAY_MS;
  site.put(...ARRIVING);
  writeFiles(site.incoming, UNFINISHED);
  return site;
}

async function expectWhole(site: Site): Promise<string[]> {
  const found = await site.search();
  for (const { job: id, path: file, confPath, originalName } of found) {
    const job = [EXPIRING, EARLIER, YESTERDAYS, ...ARRIVING].find((known) => known.id === id) ?? expect.unreachable(id);
    expect(originalName).toBe(job.history);
    expect(fs.readFileSync(file, 'utf8')).toBe(job.files[job.history]);
    expect(fs.readFileSync(confPath ?? '', 'utf8')).toBe(job.files[job.conf]);
  }
  const ids = found.map(({ job }) => job).sort();
  expect(ids).toEqual([...new Set(ids)]);
  return ids.filter((id) => id !== EXPIRING.id);
}

const cases = [
  ...Object.keys(WAYS).flatMap((way) => [0, 1].map((days) => ({ storage: 'local', way, days }))),
  { storage: 'hdfs', way: 'a pass across filesystems', days: 1 },
  { storage: 'hdfs', way: 'an import by finish date', days: 0 },
];

test.for(cases)(
  '$storage: $way, killed before each change and run again $days days later, archives each job once',
  async ({ storage, way, days }) => {
    const hdfs = storageFor(storage);
    const stoppedAt = await everyCrash(async (allowed) => {
      const site = await prepare(hdfs);
      const stopped = await crashAfter(site, allowed, () => WAYS[way](site));
      const ids = await expectWhole(site);
      expect(ids).toEqual(expect.arrayContaining([EARLIER.id, YESTERDAYS.id]));
      for (const job of ARRIVING) {
        expect(ids.includes(job.id) || fs.existsSync(path.join(site.incoming, job.history))).toBe(true);
      }

      site.nowMs += days * DAY_MS;
      site.reports.length = 0;
      await WAYS[way](site);
      site.nowMs += DAY_MS;
      await site.maintain();
      expect(await expectWhole(site)).toEqual([...ARRIVING, EARLIER, YESTERDAYS].map(({ id }) => id));
      expect(readTree(site.incoming)).toEqual(UNFINISHED);
      const files = Object.keys(readTree(site.done)).filter((name) => !/^format$|[/.]index$|spare-index$/.test(name));
      expect(files.filter((name) => /^2024-03-\d\d--\d{4}\/\.?(job|jt)/.test(name))).toEqual(files);
      expect(files).toHaveLength(12);
      expect(await site.verify()).toEqual([]);
      expect(site.reports).toEqual([]);
      site.remove();
      return stopped;
    });
    expect(stoppedAt.filter((call) => call === 'rename').length).toBeGreaterThan(15);
  },
);

test.for(STORAGES.flatMap((storage) => ['copying', 'removing'].map((step) => ({ storage, step }))))(
  '$storage: killed before each change of $step what it leaves for a week, it keeps each job once and none goes early',
  async ({ storage, step }) => {
    const hdfs = storageFor(storage);
    const [job] = ARRIVING;
    const application = 'application_1700000000000_0001';
    const log = rollingLog(application);
    const stoppedAt = await everyCrash(async (allowed) => {
      const site = new Site({ leaveFor: 7 * DAY_MS }, hdfs);
      const pass = async (name: string) => crashAfter(site, name === step ? allowed : Infinity, () => site.maintain());
      writeFiles(site.incoming, { ...job.files, ...log });
      const stoppedCopying = await pass('copying');
      site.nowMs += DAY_MS;
      await site.maintain();
      expect(readTree(site.incoming)).toEqual({ ...job.files, ...log });

      site.nowMs += 8 * DAY_MS;
      const stoppedRemoving = await pass('removing');
      site.reports.length = 0;
      await site.maintain();
      expect(site.reports).toEqual([]);
      expect(fs.readdirSync(site.incoming)).toEqual([]);
      expect(await site.ids()).toEqual([application, job.id]);
      const kept = Object.entries(readTree(site.done)).filter(([name]) => !/^format$|index$/.test(name));
      const withoutSubdirectory = kept.map(([name, content]) => [name.replace(/^[\d-]+\//, ''), content]);
      expect(withoutSubdirectory.sort()).toEqual(Object.entries({ ...job.files, ...log }).sort());
      expect(await site.verify()).toEqual([]);
      site.remove();
      return stoppedCopying ?? stoppedRemoving;
    });
    expect(stoppedAt.length).toBeGreaterThan(10);
  },
);
