/** The guard's thread. It blocks in `ppoll`, not in Node's event loop, whose timers are too coarse for a flood. */
import os from 'node:os';
import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { systemClock } from '../../linux/clock.js';
import { Inotify } from '../../linux/inotify.js';
import { READABLE, silence, waitFor } from '../../linux/poll.js';
import { messageOf } from '../../text/errors.js';
import { Guard } from './guard.js';
import type { GuardHost } from './orders.js';
import type { FromGuard, ThreadData, ToGuard } from './thread.js';

const PRIORITY = -10;
const LAST_KILLS_MS = 1000;

const port = parentPort as MessagePort;
const { bell, pulse } = workerData as ThreadData;
const send = (message: FromGuard): void => port.postMessage(message);
const host: GuardHost = {
  clock: systemClock,
  report: (report) => send({ kind: 'report', report }),
  learned: (record) => send({ kind: 'learned', record }),
  askForPass: () => send({ kind: 'short of space' }),
};

run(startInotify());

function run(inotify: Inotify | undefined): void {
  raisePriority();
  let guard: Guard | undefined;
  for (;;) {
    const [rang, happened] = waitFor([bell, inotify?.fd ?? -1], READABLE, guard?.tick() ?? 1000);
    Atomics.add(pulse, 0, 1);
    if (happened && inotify?.dispatch() === false) {
      guard?.resynchronise();
    }
    if (!rang) {
      continue;
    }
    silence(bell);
    for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port)) {
      const message = next.message as ToGuard;
      if (message.kind === 'follow') {
        guard?.follow(message.tasks, message.disks);
      } else if (message.kind === 'trim') {
        send({ kind: 'trimmed', freedBytes: guard?.trimForSpace(message.task, message.device, message.cause) ?? 0 });
      } else {
        if (guard) {
          retire(guard);
        }
        if (message.kind === 'stop') {
          return;
        }
        const earlier = guard;
        guard = new Guard(host, message.orders, inotify);
        if (earlier) {
          guard.inherit(earlier);
        }
        send({ kind: 'ready' });
      }
    }
  }
}

/** A kill that has begun loses the rest of its grace, so that it is finished and reported. */
function retire(guard: Guard): void {
  for (const watch of guard.killing) {
    watch.kill?.action.hurry();
  }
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

/** On Linux this is the calling thread's alone. A flood competes with the guard for a core. */
function raisePriority(): void {
  try {
    os.setPriority(PRIORITY);
  } catch {
    // Only root may.
  }
}
