/** Runs a hook's program for one event. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { endOwnTree } from '../../linux/own-tree.js';
import { setUrgency } from '../../linux/priority.js';
import { findAccount } from '../../linux/users.js';
import type { Hook } from '../../model/config.js';
import type { AgentEvent } from '../../model/event.js';
import { printable, printableJson } from '../../text/printable.js';
import type { Attempt, Surroundings } from './attempt.js';
import { type Environment, variablesOf } from './environment.js';

const FIELDS = [
  'id',
  'time',
  'type',
  'node',
  'task',
  'born',
  'job',
  'user',
  'by',
  'reason',
  'path',
  'file',
  'count',
  'dryRun',
  'test',
  'sizeBytes',
  'limitBytes',
  'freedBytes',
] as const;

export async function execute(
  { exec = [], user }: Hook,
  event: AgentEvent,
  surroundings: Surroundings,
  signal: AbortSignal,
): Promise<Attempt> {
  const account = user === undefined ? undefined : findAccount(user);
  if (user !== undefined && !account) {
    return { failure: `there is no user ${user}`, final: true };
  }
  const inherited = account
    ? { PATH: surroundings.environment.PATH, HOME: account.home, USER: account.name, LOGNAME: account.name }
    : withoutSecrets(surroundings);
  const [program = '', ...args] = exec;
  // A child has the priority of the thread that starts it.
  setUrgency(false);
  const child = spawn(program, args, {
    env: { ...inherited, ...variablesFor(event) },
    cwd: '/',
    detached: true,
    uid: account?.uid,
    gid: account?.gid,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  child.stdin.on('error', () => undefined).end(`${printableJson(JSON.stringify(event))}\n`);
  try {
    const [code, killedBy] = (await once(child, 'exit', { signal })) as [number | null, string | null];
    if (code === 0) {
      return {};
    }
    return { failure: code === null ? `it ended on ${killedBy ?? ''}` : `it exited with ${code}` };
  } finally {
    if (signal.aborted) {
      await endOwnTree(child, 'SIGKILL');
    }
  }
}

function withoutSecrets({ hooks, environment }: Surroundings): Environment {
  const withheld = new Set(['NOTIFY_SOCKET', 'WATCHDOG_USEC', 'WATCHDOG_PID', ...hooks.flatMap(variablesOf)]);
  return Object.fromEntries(Object.entries(environment).filter(([name]) => !withheld.has(name)));
}

function variablesFor(event: AgentEvent): Environment {
  const present = FIELDS.filter((field) => event[field] !== undefined);
  return Object.fromEntries(
    present.map((field) => [
      `TASKLOGS_${field.replace(/[A-Z]/g, '_$&').toUpperCase()}`,
      printable(String(event[field])),
    ]),
  );
}
