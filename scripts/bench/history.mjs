// The history archive against `find` and `mv` on a flat directory, each as a whole process.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';

const DAY_MS = 86_400_000;
const FIRST_MS = Date.parse('2024-01-01');
const DAYS = 365;
const USERS = 200;
const USER = 'user042';
const RUNS = 5;
const SMALL_SHARE = 1 / 5;

// Loaded into the command line for one untimed run, to learn its peak memory and the indexes that it reads.
const PROBE = `
  import fs from 'node:fs';
  const { readSync } = fs;
  const files = new Set();
  fs.readSync = (fd, ...rest) => (files.add(fs.readlinkSync('/proc/self/fd/' + fd)), readSync(fd, ...rest));
  process.on('exit', () => {
    const peakKiB = Number(/VmHWM:\\s*(\\d+)/.exec(fs.readFileSync('/proc/self/status', 'utf8'))[1]);
    fs.writeSync(2, JSON.stringify({ peakKiB, indexes: [...files].filter((file) => file.endsWith('index')) }));
  });`;

/** `directory` needs room for twice `jobs` inodes and a fifth more. What this puts there, it removes. */
export async function benchHistory({ directory, cli, jobs }) {
  fs.mkdirSync(directory, { recursive: true });
  const base = fs.mkdtempSync(path.join(directory, 'history-'));
  try {
    const smallJobs = Math.ceil(jobs * SMALL_SHARE);
    const small = importJobs(prepare(path.join(base, 'small'), cli, smallJobs));
    const site = prepare(path.join(base, 'full'), cli, jobs);
    const find = median(() => run('find', [site.flat, '-name', `*-${USER}-*`]));
    const full = importJobs(site);

    const search = median(() => site.history(['search', '--user', USER, '--json']));
    if (search.lines !== find.lines) {
      throw new Error(`search found ${search.lines} jobs, and find ${find.lines}`);
    }
    const peakMiB = site.probe(['search', '--user', USER, '--json']).peakKiB / 1024;
    const date = new Date(finishMs(Math.floor(jobs / 2), jobs)).toISOString().slice(0, 10);
    const indexes = site.probe(['search', '--since', date, '--until', date]).indexes.map((file) => path.basename(file));
    const growth = full.addSeconds / jobs / (small.addSeconds / smallJobs);
    const [searchRatio, addRatio] = [find.seconds / search.seconds, full.mvSeconds / full.addSeconds];

    const seconds = (value) => `${value.toFixed(2)} s`;
    const among = `${jobs.toLocaleString('en-US')} jobs`;
    return [
      {
        what: `history search by user, ${among}`,
        measured: `${seconds(search.seconds)}; find ${seconds(find.seconds)} (${searchRatio.toFixed(1)}x)`,
        target: 'at least 4x as fast as find',
        met: searchRatio >= 4,
      },
      {
        what: 'history search by user, peak memory',
        measured: `${peakMiB.toFixed(0)} MiB`,
        target: 'at most 150 MiB',
        met: peakMiB <= 150,
      },
      {
        what: 'history search of one day, indexes read',
        measured: indexes.length > 3 ? `${indexes.length} indexes` : indexes.join(', '),
        target: "only that day's",
        met: indexes.length === 1 && indexes[0] === `${date}.index`,
      },
      {
        what: `history add, ${among}`,
        measured: `${seconds(full.addSeconds)}; mv ${seconds(full.mvSeconds)} (${addRatio.toFixed(2)}x)`,
        target: 'at least a third as fast as mv',
        met: addRatio >= 1 / 3,
      },
      {
        what: 'history add, time a job against an import a fifth the size',
        measured: `${growth.toFixed(2)}x`,
        target: 'linear: at most 1.5x',
        met: growth <= 1.5,
      },
    ];
  } finally {
    run('rm', ['-rf', base]);
  }
}

/** The files are empty: `find` and `mv` read none, and these names say all that the archive needs. */
function prepare(base, cli, jobs) {
  const [flat, moved, config] = ['flat', 'moved', 'agent.config.json'].map((name) => path.join(base, name));
  for (const folder of [flat, moved]) {
    fs.mkdirSync(folder, { recursive: true });
  }
  fs.writeFileSync(config, JSON.stringify({ history: { incoming: 'incoming', done: 'done' } }));
  for (let serial = 0; serial < jobs; serial++) {
    const job = `job_${FIRST_MS}_${String(serial + 1).padStart(4, '0')}`;
    const user = `user${String(serial % USERS).padStart(3, '0')}`;
    const finish = finishMs(serial, jobs);
    const fields = [finish - 90_000, user, `daily+report+${serial % 997}`, finish, 12, 3, 'SUCCEEDED', 'default'];
    for (const name of [`${job}-${fields.join('-')}-${finish - 80_000}.jhist`, `${job}_conf.xml`]) {
      fs.closeSync(fs.openSync(`${flat}/${name}`, 'wx'));
    }
  }
  const history = (args, flags = []) => run(process.execPath, [...flags, cli, 'history', ...args, '--config', config]);
  const probe = (args) =>
    JSON.parse(history(args, ['--import', `data:text/javascript,${encodeURIComponent(PROBE)}`]).stderr);
  return { flat, moved, jobs, history, probe };
}

function importJobs({ flat, moved, jobs, history }) {
  // Neither is to pay for what the step before it left unwritten.
  run('sync', ['-f', flat]);
  const mv = run('find', [flat, '-type', 'f', '-exec', 'mv', '-t', moved, '{}', '+']);
  run('sync', ['-f', flat]);
  const add = history(['add', '--by-finish-date', '--json', moved]);
  if (JSON.parse(add.stdout).added !== jobs) {
    throw new Error(`the import of ${jobs} jobs said ${add.stdout}`);
  }
  run('sync', ['-f', flat]);
  return { mvSeconds: mv.seconds, addSeconds: add.seconds };
}

function finishMs(serial, jobs) {
  return FIRST_MS + Math.floor((serial / jobs) * DAYS * DAY_MS);
}

function median(measure) {
  return Array.from({ length: RUNS }, measure).sort((a, b) => a.seconds - b.seconds)[Math.floor(RUNS / 2)];
}

function run(command, args) {
  const startMs = performance.now();
  const { status, error, stdout, stderr } = spawnSync(command, args, { encoding: 'utf8', maxBuffer: 2 ** 28 });
  const seconds = (performance.now() - startMs) / 1000;
  if (status !== 0) {
    throw new Error(`${command} failed: ${error?.message ?? stderr}`);
  }
  return { seconds, stdout, stderr, lines: stdout.split('\n').length - 1 };
}
