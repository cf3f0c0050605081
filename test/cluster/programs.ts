/** Starts the real programs inside a sandbox. */
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';

import { expect, onTestFailed } from 'vitest';
import { freePort } from '../support/receiver.js';
import { CLI, jsonLines, type Sandbox, until } from '../support/sandbox.js';

export const PATIENCE_MS = 60_000;
export const JAVA_OPENS = '--add-opens=java.base/java.lang=ALL-UNNAMED';

export async function loopbackAddresses(...keys: string[]): Promise<Record<string, string>> {
  const addresses = {};
  for (const key of keys) {
    addresses[key] = `127.0.0.1:${await freePort()}`;
  }
  return addresses;
}

export function writeXml(box: Sandbox, name: string, values: object): void {
  const properties = Object.entries(values).map(
    ([key, value]) => `<property><name>${key}</name><value>${value}</value></property>\n`,
  );
  const log4j =
    'log4j.rootLogger=WARN,e\nlog4j.appender.e=org.apache.log4j.ConsoleAppender\nlog4j.appender.e.target=System.err\nlog4j.appender.e.layout=org.apache.log4j.SimpleLayout\n';
  box.write('../conf', {
    'log4j.properties': log4j,
    [name]: `<configuration>\n${properties.join('')}</configuration>\n`,
  });
}

export function buildJar(box: Sandbox, classPath: string, name = 'LogJob'): string {
  execFileSync(
    'javac',
    [
      '--release',
      '8',
      '-nowarn',
      '-proc:none',
      '-cp',
      classPath,
      '-d',
      'classes',
      `${import.meta.dirname}/java/${name}.java`,
    ],
    { cwd: box.dir },
  );
  execFileSync('jar', ['cf', `${name}.jar`, '-C', 'classes', '.'], { cwd: box.dir });
  return `${box.dir}/${name}.jar`;
}

/** Its output is shown if the test fails. */
export function start(box: Sandbox, program: string, args: string[], env = {}) {
  const child = box.spawn(program, args, { stdio: 'pipe', env });
  const run = {
    child,
    pid: child.pid,
    stdout: '',
    output: '',
    exit: once(child, 'exit').then(([code]) => code),
    ended: async () => (await until(() => child.exitCode !== null, PATIENCE_MS), child.exitCode),
  };
  child.stdout.on('data', (text) => {
    run.stdout += text;
  });
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (text) => {
      run.output = (run.output + text).slice(-6000);
    });
  }
  onTestFailed(() => console.log(`--- ${args.at(-1)}\n${run.output}`));
  return run;
}

/** Waits for a server on loopback to answer with something that `accept` likes. */
export function answered(url: string, accept: (text: string) => unknown) {
  return until(
    async () =>
      accept(
        await fetch(url).then(
          (response) => response.text(),
          () => '',
        ),
      ),
    PATIENCE_MS,
  );
}

/** Lets `init` write the roots from the scheduler's own files, and adds the test's limits. */
export function initWith(box: Sandbox, args: string[], settings: object): void {
  fs.rmSync(box.file);
  const { status, stderr } = box.cli(['init', ...args]);
  if (status !== 0) {
    throw new Error(stderr);
  }
  const { roots } = JSON.parse(box.read(box.file).replace(/^\s*\/\/.*$/gm, ''));
  box.configure({ roots, ...settings });
}

/** The command line, without holding up this process: the servers' output must go on being read. */
export function commandLine(box: Sandbox, env = {}) {
  const run = async (...args: string[]) => {
    const command = start(box, process.execPath, [CLI, '--config', box.file, ...args], env);
    const [status] = await once(command.child, 'close');
    return { status, stdout: command.stdout, output: command.output };
  };
  const json = async (...args: string[]) => {
    const { status, stdout, output } = await run(...args, '--json');
    expect(status, output).toBe(0);
    return jsonLines(stdout);
  };
  return { run, json };
}
