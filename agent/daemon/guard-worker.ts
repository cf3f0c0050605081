/** The guard's thread. It blocks in `ppoll`, not in Node's event loop, whose timers are too coarse for a flood. */
import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { Guard, type Host } from '../guard/guard.js';
import { systemClock } from '../linux/clock.js';
import { Inotify } from '../linux/inotify.js';
import { READABLE, silence, waitFor } from '../linux/poll.js';
import { comeFirst } from '../linux/priority.js';
import { messageOf } from '../text/errors.js';
import type { FromGuard, GuardData, ToGuard } from './guard-thread.js';

const LAST_KILLS_MS = 1000;

const port = parentPort as MessagePort;
const { bell, pulse } = workerData as GuardData;
const send = (message: FromGuard): void => port.postMessage(message);
const host: Host = {
  tell: (message) => send({ kind: 'tell', message }),
  act: (action, key) => send({ kind: 'act', action, key }),
  remember: (record) => send({ kind: 'remember', record }),
  report: (report) => send({ kind: 'report', report }),
  askForPass: (alarm) => send({ kind: 'alarm', alarm }),
  noteSilent: (paths) => send({ kind: 'silent', paths }),
};

comeFirst();
run(startInotify());

function run(inotify: Inotify | undefined): void {
  let guard: Guard | undefined;
  for (;;) {
    const [rang, hasEvents] = waitFor([bell, inotify?.fd ?? -1], READABLE, guard?.tick() ?? 1000);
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
