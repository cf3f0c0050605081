/** Arbitrary bytes, and damaged good input, for every parser of ours. */
import fs from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { HadoopConf } from '../../agent/config/hadoop/conf.js';
import { parseConfig } from '../../agent/config/load.js';
import { parseDuration, parsePercent, parseSize, parseTime } from '../../agent/config/units.js';
import { UsageError } from '../../agent/config/usage-error.js';
import { readJournal } from '../../agent/events/journal.js';
import { parseLogIndex } from '../../agent/layouts/hadoop/log-index.js';
import { fromKernel, nameBytes } from '../../agent/linux/names.js';
import { matchesGlob } from '../../agent/text/glob.js';
import { attempt, index } from '../support/hadoop.js';
import { DAY, sandbox, withSandbox } from '../support/sandbox.js';

const anyBytes = fc.uint8Array({ maxLength: 200 }).map((bytes) => Buffer.from(bytes));

function near(good: string) {
  const junk = fc.oneof(
    fc.uint8Array({ maxLength: 3 }),
    fc.constantFrom('null', '-1', '9e999', '[]', '{}', '"', '\n', '${a}'),
  );
  const damaged = fc
    .tuple(fc.nat(good.length), fc.nat(6), junk)
    .map(([at, length, bytes]) =>
      Buffer.concat([good.slice(0, at), bytes, good.slice(at + length)].map((part) => Buffer.from(part))),
    );
  return fc.oneof(anyBytes, damaged, damaged, damaged);
}

function outcome<T>(work: () => T): T | Error {
  try {
    return work();
  } catch (error) {
    return error;
  }
}

const check = (property, numRuns = 2000) => fc.assert(property, { seed: 4, numRuns });

test('a configuration is loaded, or refused with its file named', () => {
  const good =
    '{"roots":[{"path":"a","pattern":"{job}/{task}"}],"task":{"fileLimit":"1GiB"},"node":{"retainFor":"1h"},"http":{"listen":1},"hooks":[{"exec":["x"]}]}';
  check(
    fc.property(near(good), (bytes) => {
      const result = outcome(() => parseConfig(bytes.toString(), '/nowhere/c.json'));
      if (result instanceof Error) {
        expect([result instanceof UsageError, result.message.slice(0, 16)]).toEqual([true, '/nowhere/c.json:']);
      } else {
        expect(result.roots.length).toBe(1);
      }
    }),
  );
});

test.for([
  [parseSize, '1.5 GiB'],
  [parseDuration, '1h30m'],
  [parsePercent, '80%'],
  [(text) => parseTime(text, 1e12), '2026-03-01T12:00Z'],
] as const)('a typed value is a finite number, or an error that says what to write (%#)', ([parse, good]) => {
  check(
    fc.property(near(good), (bytes) => {
      const result = outcome(() => parse(bytes.toString()));
      expect(result instanceof Error ? result.message.includes('; write ') : Number.isFinite(result)).toBe(true);
    }),
  );
});

test('an index is refused, or is written back exactly', () => {
  check(
    fc.property(near(index('/logs/attempt', { syslog: [10, -1] })), (bytes) => {
      const parsed = outcome(() => parseLogIndex(bytes));
      if (parsed instanceof Error) {
        return void expect(parsed.message).toMatch(/LOG_DIR|name:start length/);
      }
      for (const [log, slice] of parsed.slices) {
        expect(parseLogIndex(parsed.withSlice(log, slice)).slices).toEqual(parsed.slices);
      }
    }),
  );
});

test("Hadoop's XML is read, or refused as bad usage", () => {
  const box = sandbox();
  const good =
    '<configuration><property><name>a</name><value>${b}</value></property><property name="b" value="0x10"/></configuration>';
  check(
    fc.property(near(good), (bytes) => {
      fs.writeFileSync(`${box.dir}/core-site.xml`, bytes);
      const result = outcome(() => new HadoopConf(box.dir).number('a') ?? 0);
      expect(result instanceof UsageError || typeof result === 'number').toBe(true);
    }),
    1000,
  );
});

test('any name comes back from a string as the same bytes', () => {
  check(fc.property(anyBytes, (bytes) => void expect(nameBytes(fromKernel(bytes, 0, bytes.length))).toEqual(bytes)));
});

test('a glob agrees with a regular expression', () => {
  const word = (letters: string) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
  check(
    fc.property(
      word('ab*?'),
      word('ab*'),
      (glob, text) =>
        matchesGlob(glob, text) === new RegExp(`^${glob.replaceAll('?', '.').replaceAll('*', '.*')}$`).test(text),
    ),
  );
});

test("whatever is in a task's files and the agent's own, the pass ends and the task expires", async () => {
  const files = fc.record({
    'logs/t/task.json': near('{"job":"j","fileLimit":"1MiB","runsOnce":true}'),
    'logs/t/task.pid': near('4194305\n'),
    'logs/t/.tasklogs-commit': near(
      '{"log":"stdout","original":"1 2 3","staged":"4 5 6","indexes":[{"attempt":"t","name":"log.index","original":""}]}',
    ),
    [`hadoop/job_202601010000_0001/${attempt(0)}/log.index`]: near(index(attempt(0))),
    'hadoop/job_202601010000_0001/job-acls.xml': near(
      '<configuration><property name="user.name" value="u"/></configuration>',
    ),
    '.tasklogs/tasks.jsonl': near('{"path":"/t","birthMs":1,"seenMs":2,"facts":{"requests":[]}}'),
    '.tasklogs/last-pass.json': anyBytes,
    '.tasklogs/controls.json': near('{"pausedUntilMs":0,"holds":{"/t":1}}'),
    '.tasklogs/events.jsonl': near('{"time":"2026-01-01T00:00:00Z","type":"task.killed","reason":"r"}\n'),
  });
  const property = fc.asyncProperty(files, (tree) =>
    withSandbox({ roots: [{ path: 'logs' }, { path: 'hadoop', layout: 'hadoop' }] }, async (box) => {
      box.write('..', { ...tree, 'logs/t/stdout': 'x' });
      await box.pass();
      // While it is damaged, every task counts as held.
      fs.rmSync(`${box.dir}/.tasklogs/controls.json`);
      box.clock.advance(2 * DAY);
      await box.pass();
      expect([box.list(), box.list('../hadoop')]).toEqual([[], []]);
      for await (const event of readJournal(`${box.dir}/.tasklogs`)) {
        expect(event.reason).toBeTypeOf('string');
      }
    }),
  );
  await check(property, 300);
});
