/** The guard's thread. It blocks in `ppoll`, not in Node's event loop, whose timers are too coarse for a flood. */
import { setImmediate } from 'node:timers/promises';
import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { Guard, type Host } from '../guard/guard.js';
import { systemClock } from '../linux/clock.js';
import { Inotify } from '../linux/inotify.js';
import { READABLE, silence, waitFor } from '../linux/poll.js';
import { comeFirst } from '../linux/priority.js';
import { messageOf } from '../text/errors.js';
import { BurstCollector } from './collector.js';
import type { FromGuard, GuardData, ToGuard } from './guard-thread.js';

const LAST_KILLS_MS = 1000;
/** With this long to wait, there is time for a turn of the event loop. */
const LEISURE_MS = 100;

const port = parentPort as MessagePort;
const { bell, pulse } = workerData as GuardData;
const send = (message: FromGuard): void => port.postMessage(message);
const host: Host = {
  tell: (message) => send({ kind: 'tell', message }),
  act: (action, key) => send({ kind: 'act', action, key }),
  remember: (record) => send({ kind: 'remember', record }),
  report: (report) => send({ kind: 'report', report }),
  askForPass: (alarm) => send({ kind: 'alarm', alarm }),
  noteQuiet: (paths) => send({ kind: 'quiet', paths }),
};
const collector = new BurstCollector();

comeFirst();
await run(startInotify());

async function run(inotify: Inotify | undefined): Promise<void> {
  let guard: Guard | undefined;
  for (;;) {
    let waitMs = guard?.tick() ?? 1000;
    const tasks = guard?.taskCount ?? 0;
    collector.noteTasks(tasks);
    if (waitMs >= LEISURE_MS) {
      waitMs = Math.max(0, waitMs - (await letCollectorWork(tasks)));
    }
    const [rang, hasEvents] = waitFor([bell, inotify?.fd ?? -1], READABLE, waitMs);
    Atomics.add(pulse, 0, 1);
    if (hasEvents && inotify?.dispatch() === false) {
      guard?.resynchronise();
    }
    for (const message of rang ? messages() : []) {
      if (message.kind === 'configure') {
        guard ??= new Guard(host, systemClock, message.setup, inotify);
      }
      if (guard) {
        obey(guard, message);
      }
      if (message.kind === 'stop') {
        return;
      }
    }
  }
}

/** V8 gives back what a busy minute took only from the event loop. Returns the time that it has taken. */
async function letCollectorWork(tasks: number): Promise<number> {
  const startMs = systemClock.monotonicMs();
  collector.collectIfOver(tasks);
  await setImmediate();
  return systemClock.monotonicMs() - startMs;
}

function* messages(): Generator<ToGuard> {
  silence(bell);
  for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port)) {
    yield next.message as ToGuard;
  }
}

function obey(guard: Guard, message: ToGuard): void {
  switch (message.kind) {
    case 'configure':
      return guard.configure(message.setup, message.disks);
    case 'recall':
      return guard.recall(message.records);
    case 'follow':
      return guard.follow(message.news);
    case 'kill':
      return guard.kill(message.action);
    case 'acted':
      return guard.acted(message.key);
    case 'ping':
      return send({ kind: 'pong' });
    case 'stop':
      return stop(guard);
  }
}

function stop(guard: Guard): void {
  const deadlineMs = systemClock.monotonicMs() + LAST_KILLS_MS;
  while (guard.finishKills() && systemClock.monotonicMs() < deadlineMs) {
    waitFor([], READABLE, 1);
  }
  guard.close();
}

function startInotify(): Inotify | undefined {
  try {
    return new Inotify();
  } catch (error) {
    host.report({
      type: 'agent.error',
      reason: `${messageOf(error)}. The guard looks by the clock instead, which is slower`,
    });
    return undefined;
  }
}
