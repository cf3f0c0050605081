// What the daemon and a sweep cost on a node with many finished tasks.
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { CLI, end, HOUR, MiB, median, residentBytes, shell, startDaemon, until, writeConfig } from '../harness.mjs';
import { attemptPath, HADOOP, mib, seconds, writeAttempts } from './fixtures.mjs';

/** About a minute after the first pass, V8 shrinks its heap with three full collections. That is not a running cost. */
const [SETTLE_MS, WINDOW_MS] = [75_000, 120_000];
/** `read` on a FIFO that nobody writes is a sleep that needs no new process. */
const CHATTY =
  'exec 9<>../../../never; for i in $(seq 3000); do echo "line $i of a task at work"; read -r -t 0.1 -u 9; done';

export async function* benchScale(directory) {
  const config = writeConfig(directory, HADOOP);
  const root = `${directory}/userlogs`;
  const results = {};
  let count = 0;
  for (const size of [1000, 10_000, 100_000]) {
    writeAttempts(root, count, size, HOUR);
    count = size;
    const runs = Array.from({ length: 5 }, () => [
      seconds('du', '-s', root),
      seconds(process.execPath, CLI, 'sweep', '--config', config),
    ]);
    const daemon = await settledDaemon(directory, config, 12_000);
    const [du, sweep] = [0, 1].map((side) => median(runs.map((run) => run[side])));
    results[size] = { du, sweep, resident: residentBytes(daemon.pid), peak: residentBytes(daemon.pid, 'VmHWM') };
    await daemon.stop();
  }
  const { 1000: small, 10000: middle, 100000: large } = results;
  yield {
    what: '`sweep` over 100,000 sealed attempts',
    measured: `${large.sweep.toFixed(2)} s; \`du -s\` ${large.du.toFixed(2)} s; ${(large.sweep / large.du).toFixed(2)} times`,
    target: 'at most 2.5 times',
    met: large.sweep <= 2.5 * large.du,
  };
  yield {
    what: 'Resident memory at 1,000 and 100,000 tasks',
    measured: `${mib(small.resident)} and ${mib(large.resident)}; peaks ${mib(small.peak)} and ${mib(large.peak)}`,
    target: 'at most 100 and 170 MiB',
    met: small.peak <= 100 * MiB && large.peak <= 170 * MiB,
  };
  const growth = [large.sweep / middle.sweep, large.resident / middle.resident];
  yield {
    what: 'From 10,000 to 100,000 tasks',
    measured: `time grows ${growth[0].toFixed(1)} times, memory ${growth[1].toFixed(1)} times`,
    target: 'at most 10 times',
    met: Math.max(...growth) <= 10,
  };

  await shell('mkfifo never', directory).exited;
  for (const [what, script, most] of [
    ['silent running ones', 'exec sleep 600', 0.5],
    ['that write 10 lines a second', CHATTY, 2.5],
  ]) {
    const tasks = Array.from({ length: 100 }, (_, n) => {
      fs.mkdirSync(attemptPath(root, count + n), { recursive: true });
      return shell(`exec >>stdout 2>>stderr 3>>syslog; ${script}`, attemptPath(root, count + n));
    });
    const daemon = await settledDaemon(directory, config);
    const before = cpuMs(daemon.pid);
    await sleep(WINDOW_MS);
    const percent = ((cpuMs(daemon.pid) - before) / WINDOW_MS) * 100;
    const measured = `${percent.toFixed(2)}% of a core, in ${mib(residentBytes(daemon.pid))}`;
    await Promise.all([daemon.stop(), ...tasks.map(end)]);
    yield {
      what: `Daemon CPU with 100,000 finished tasks and 100 ${what}`,
      measured,
      target: `at most ${most}%`,
      met: percent <= most,
    };
  }
}

async function settledDaemon(directory, config, settleMs = SETTLE_MS) {
  const state = `${directory}/.tasklogs/last-pass.json`;
  fs.rmSync(state, { force: true });
  const daemon = await startDaemon(config);
  await until('the first pass', () => fs.existsSync(state));
  await sleep(settleMs);
  return daemon;
}

/** Of all threads, in user and system mode. */
function cpuMs(pid) {
  const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) * 10;
}
