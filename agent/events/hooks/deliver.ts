/** One try at one hook. Nothing here throws, and no failure repeats a URL, a header or a hook's output. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { endOwnTree } from '../../linux/own-tree.js';
import { codeOf } from '../../linux/sys.js';
import { findAccount } from '../../linux/users.js';
import type { Hook, Secret } from '../../model/config.js';
import type { AgentEvent } from '../../model/event.js';
import { formatDuration } from '../../text/format.js';
import { printable, printableJson } from '../../text/printable.js';
import { bodyOf } from './formats.js';

export interface Attempt {
  failure?: string;
  /** Trying again would not help. */
  final?: boolean;
  retryAfterMs?: number;
}

const FIELDS = [
  'id',
  'time',
  'type',
  'node',
  'task',
  'job',
  'user',
  'reason',
  'path',
  'file',
  'count',
  'dryRun',
  'test',
] as const;

/** `all` is every hook, whose secrets a program must not inherit. */
export async function deliver(hook: Hook, event: AgentEvent, all: Hook[], stop: AbortSignal): Promise<Attempt> {
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const timer = setTimeout(end, hook.timeout);
  stop.addEventListener('abort', end);
  try {
    return await (hook.exec ? execute(hook, event, all, ending.signal) : post(hook, event, ending.signal));
  } catch (error) {
    if (ending.signal.aborted) {
      return { failure: `no answer within ${formatDuration(hook.timeout)}` };
    }
    const cause = codeOf(error) ?? codeOf((error as Error).cause) ?? 'its URL or a header is not valid';
    return { failure: `${hook.exec ? 'it could not be started' : 'the request failed'}: ${cause}` };
  } finally {
    clearTimeout(timer);
    stop.removeEventListener('abort', end);
  }
}

/** The names of the environment variables that a hook takes secrets from. */
export function variablesOf({ webhook, headers }: Hook): string[] {
  return [webhook, ...Object.values(headers ?? {})].flatMap((secret) => (typeof secret === 'object' ? secret.env : []));
}

async function execute(
  { exec = [], user }: Hook,
  event: AgentEvent,
  all: Hook[],
  signal: AbortSignal,
): Promise<Attempt> {
  const account = user === undefined ? undefined : findAccount(user);
  if (user !== undefined && !account) {
    return { failure: `there is no user ${user}`, final: true };
  }
  const withheld = new Set(['NOTIFY_SOCKET', 'WATCHDOG_USEC', 'WATCHDOG_PID', ...all.flatMap(variablesOf)]);
  const inherited = account
    ? { PATH: process.env.PATH, HOME: account.home, USER: account.name, LOGNAME: account.name }
    : Object.fromEntries(Object.entries(process.env).filter(([name]) => !withheld.has(name)));
  const fields = [...FIELDS, 'sizeBytes', 'limitBytes', 'freedBytes'] as const;
  const variables = fields.flatMap((field): [string, string][] => {
    const name = `TASKLOGS_${field.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
    return event[field] === undefined ? [] : [[name, printable(String(event[field]))]];
  });

  const [program = '', ...args] = exec;
  const env = { ...inherited, ...Object.fromEntries(variables) };
  const child = spawn(program, args, {
    env,
    cwd: '/',
    detached: true,
    uid: account?.uid,
    gid: account?.gid,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  child.stdin.on('error', () => undefined).end(`${printableJson(JSON.stringify(event))}\n`);
  try {
    const [code, killedBy] = (await once(child, 'exit', { signal })) as [number | null, string | null];
    return code === 0 ? {} : { failure: code === null ? `it ended on ${killedBy ?? ''}` : `it exited with ${code}` };
  } finally {
    if (signal.aborted) {
      await endOwnTree(child, 'SIGKILL');
    }
  }
}

async function post(hook: Hook, event: AgentEvent, signal: AbortSignal): Promise<Attempt> {
  const unset = variablesOf(hook).find((name) => !process.env[name]);
  if (unset !== undefined) {
    return { failure: `the environment variable ${unset} is not set` };
  }
  const reveal = (secret: Secret = ''): string =>
    typeof secret === 'string' ? secret : (process.env[secret.env] ?? '').trim();
  const url = new URL(reveal(hook.webhook));
  const headers = new Headers({
    'content-type': 'application/json',
    'user-agent': 'tasklogs',
    'idempotency-key': event.id,
  });
  if (url.username) {
    headers.set(
      'authorization',
      `Basic ${Buffer.from(decodeURIComponent(`${url.username}:${url.password}`)).toString('base64')}`,
    );
    url.username = url.password = '';
  }
  for (const [name, value] of Object.entries(hook.headers ?? {})) {
    headers.set(name, reveal(value));
  }

  // A redirect could carry the headers to another host.
  const body = JSON.stringify(bodyOf(hook.format ?? 'json', event));
  const response = await fetch(url, { method: 'POST', headers, body, redirect: 'manual', signal });
  await response.body?.cancel();
  if (response.ok) {
    return {};
  }
  const { status } = response;
  const after = response.headers.get('retry-after') ?? '';
  const retryAfterMs = (/^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now()) || undefined;
  return {
    failure: `the receiver answered ${status}`,
    final: status < 500 && status !== 408 && status !== 429,
    retryAfterMs,
  };
}
