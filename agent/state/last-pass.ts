/** What a pass leaves for the next run of the agent, and for `health`. */
import { z } from 'zod';
import { parseState, readState, writeState } from './files.js';

const FILE = 'last-pass.json';
const time = z.number().min(0).max(8e15);

export const taskRecord = z.object({
  path: z.string(),
  birthMs: z.number(),
  seenMs: time.optional(),
  emptiedMs: time.optional(),
  /** Of a reused JVM being removed. One that has lost its index would otherwise look like a new task. */
  attempts: z.array(z.string()).optional(),
  facts: z
    .object({
      user: z.string(),
      job: z.string(),
      jobName: z.string(),
      kind: z.enum(['map', 'reduce']),
      runsOnce: z.boolean(),
      unreadable: z.string(),
      requests: z.array(
        z.object({
          setting: z.enum(['fileLimit', 'allFilesLimit', 'retainSize']),
          source: z.string(),
          bytes: z.number().optional(),
        }),
      ),
    })
    .partial()
    .optional(),
});

const lastPass = z.object({
  timeMs: time,
  dryRun: z.boolean(),
  bootId: z.string(),
  /** The wall clock less the monotonic one. */
  clockOffsetMs: z.number(),
  jumps: z.array(z.object({ atMs: z.number(), byMs: z.number() })),
  running: z.array(taskRecord),
  /** What has been reported and still holds, so that it is not reported again. */
  conditions: z.array(z.string()),
  /** The limits that the pass could not meet. */
  pressure: z.array(z.object({ setting: z.string(), path: z.string().optional(), reason: z.string() })),
  failingRoots: z.array(z.object({ path: z.string(), reason: z.string() })),
  failures: z.number(),
});

export type TaskRecord = z.infer<typeof taskRecord>;
export type LastPass = z.infer<typeof lastPass>;

export function readLastPass(stateDir: string): LastPass | undefined {
  return lastPass.safeParse(parseState(readState(stateDir, FILE))).data;
}

export function writeLastPass(stateDir: string, pass: LastPass): void {
  writeState(stateDir, FILE, JSON.stringify(pass));
}
