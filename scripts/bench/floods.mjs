// How far `yes` gets past a limit of 64 MiB.
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { end, HOUR, MiB, median, shell, start, startDaemon, until, writeConfig } from '../harness.mjs';
import { HADOOP, mib, writeAttempts } from './fixtures.mjs';

const [LIMIT_BYTES, TRIALS] = [64 * MiB, 9];
let serial = 0;

export async function* benchFloods(directory) {
  const config = writeConfig(directory, {
    roots: [{ path: 'logs' }, ...HADOOP.roots],
    task: { fileLimit: LIMIT_BYTES },
  });
  const row = (what, bytes, most, more = '') => ({
    what,
    measured: `median ${mib(median(bytes))}, worst ${mib(Math.max(...bytes))}${more}`,
    target: `median at most ${most} MiB`,
    met: median(bytes) <= most * MiB,
  });

  const monit = await trials((n) => underMonit(directory, n));
  let daemon = await startDaemon(config);
  const idle = await trials((n) => flood(directory, n));
  const times = median(monit) / median(idle);
  yield {
    ...row('Bytes past a 64 MiB limit', idle, 4, `; monit ${mib(median(monit))}, ${Math.round(times)} times as much`),
    target: 'median at most 4 MiB, worst 32 MiB, 100 times less than monit',
    met: median(idle) <= 4 * MiB && Math.max(...idle) <= 32 * MiB && times >= 100,
  };
  yield row('The same, ignoring SIGTERM', await trials((n) => flood(directory, n, `trap '' TERM;`)), 8);

  const crowd = shell('for i in $(seq 2000); do sleep 600 & done; touch crowded; wait', directory);
  await until('2,000 processes', () => fs.existsSync(`${directory}/crowded`));
  yield row('The same, with 2,000 other processes', await trials((n) => flood(directory, n)), 8);
  await daemon.stop();

  // A trial counts only if retiring went on from before it until after it.
  const busy = [];
  while (busy.length < TRIALS) {
    let retired = 0;
    writeAttempts(`${directory}/userlogs`, 0, 20_000, 48 * HOUR);
    daemon = await startDaemon(config, ({ type }) => (retired += Number(type === 'logs.retired')));
    await until('retiring to begin', () => retired > 0);
    while (retired < 20_000 && busy.length < TRIALS) {
      const bytes = await flood(directory, busy.length);
      if (retired < 20_000) {
        busy.push(bytes);
      }
    }
    await until('retiring to end', () => retired === 20_000);
    await daemon.stop();
  }
  await end(crowd);
  yield row('The same, with those processes, while 20,000 tasks are retired', busy, 8);
}

async function trials(one) {
  const results = [];
  for (let n = 0; n < TRIALS; n++) {
    results.push(await one(n));
  }
  return results;
}

/** Every other one floods from its first instant; the rest are quiet first. */
async function flood(directory, n, before = '') {
  const task = `${directory}/logs/t${serial++}`;
  const script = `mkdir ${task}; cd ${task}; ${before} exec >>stdout; ${n % 2 ? 'echo hello; sleep 0.3;' : ''} exec yes`;
  await shell(script, directory, { mostBytes: 2048 * MiB }).exited;
  const { size } = fs.statSync(`${task}/stdout`);
  fs.rmSync(`${task}/stdout`);
  await sleep(100);
  return size - LIMIT_BYTES;
}

/** The floods start at even steps through monit's cycle. */
async function underMonit(directory, n) {
  const [log, pidFile, rc] = ['monit.stdout', 'flood.pid', 'monitrc'].map((name) => `${directory}/${name}`);
  const own = ['pidfile', 'idfile', 'statefile'].map((what) => `set ${what} ${directory}/monit.${what}\n`).join('');
  const stop = `/bin/sh -c 'test -s ${pidFile} && kill $(cat ${pidFile}) && rm ${pidFile}'`;
  fs.writeFileSync(rc, `set daemon 1\n${own}check file flood path ${log}\n  if size > 64 MB then exec "${stop}"\n`, {
    mode: 0o600,
  });
  fs.writeFileSync(log, '');
  for (const file of [pidFile, `${directory}/monit.statefile`]) {
    fs.rmSync(file, { force: true });
  }
  const monit = start('monit', ['-I', '-c', rc]);
  await sleep(1000 + (n * 1000) / TRIALS);
  await shell(`echo $$ >${pidFile}; exec yes >>${log}`, directory, { mostBytes: 8192 * MiB }).exited;
  await end(monit);
  const { size } = fs.statSync(log);
  fs.rmSync(log);
  return size - LIMIT_BYTES;
}
