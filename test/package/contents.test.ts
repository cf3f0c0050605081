/** What is inside the .deb and the .rpm. */
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createProgram } from '../../agent/cli/program.js';
import { checkPortable } from '../../scripts/package/portable.mjs';
import { buildPackages, PROJECT, run } from './build.js';

let work: string;
let packages: { deb: string; rpm: string };

beforeAll(() => {
  work = fs.mkdtempSync(`${os.tmpdir()}/tasklogs-contents-`);
  packages = buildPackages(work);
  run(work, 'dpkg-deb', '--raw-extract', packages.deb, 'deb');
});
afterAll(() => fs.rmSync(work, { recursive: true }));

const queryRpm = (...args: string[]) => run(work, 'rpm', `--dbpath=${work}/db`, '-qp', ...args, packages.rpm);

test('both hold the same bytes', () => {
  const inRpm = queryRpm('--queryformat=[%{FILEDIGESTS}  %{FILENAMES}\n]').split('\n');
  const inDeb = run(`${work}/deb`, 'find', 'usr', '-type', 'f', '-exec', 'sha256sum', '{}', '+').split('\n');
  expect(inRpm.filter((line) => /^\w/.test(line)).sort()).toEqual(
    inDeb.map((line) => line.replace('  ', '  /')).sort(),
  );
});

test("every file is root's, only root may change it, and anyone may read it", () => {
  const access = new Set(queryRpm('--queryformat=[%{FILEMODES:perms} %{FILEUSERNAME}:%{FILEGROUPNAME}\n]').split('\n'));
  access.delete('lrwxrwxrwx root:root');
  expect([...access].sort()).toEqual(['-rw-r--r-- root:root', '-rwxr-xr-x root:root', 'drwxr-xr-x root:root']);
});

test("the .rpm needs only RHEL 8's base system", () => {
  const needs = new Set(queryRpm('--requires').split('\n'));
  expect([...needs].filter((name) => !name.startsWith('rpmlib('))).toEqual([
    '/bin/sh',
    'coreutils',
    'glibc >= 2.28',
    'libgcc',
    'libstdc++ >= 8',
  ]);
  expect(queryRpm('--queryformat=%{PAYLOADCOMPRESSOR}')).toBe('gzip');
});

test("a program that needs more, as this system's own rpm does, is not bundled", () => {
  expect(() => checkPortable('/usr/bin/rpm')).toThrow(/librpm.*GLIBC_2\.3\d/);
});

test('the manual page has every command and option, and formats without a warning', () => {
  const page = spawnSync('man', ['--warnings', '--local-file', `${work}/deb/usr/share/man/man1/tasklogs.1.gz`], {
    encoding: 'utf8',
    env: { ...process.env, MANWIDTH: '200' },
  });
  expect(page.stderr).toBe('');
  const commands = createProgram('').commands.flatMap((command) => [command, ...command.commands]);
  for (const command of commands) {
    expect(page.stdout).toContain(command.createHelp().commandUsage(command));
    for (const { flags } of command.options.filter(({ hidden }) => !hidden)) {
      expect(page.stdout).toContain(flags);
    }
  }
  expect(page.stdout).toContain('tasklogs run -- yes');
});

test('the licences of Node and of every dependency are there', () => {
  const text = fs.readFileSync(`${work}/deb/usr/share/doc/tasklogs/copyright`, 'utf8');
  const { dependencies } = JSON.parse(fs.readFileSync(`${PROJECT}/package.json`, 'utf8'));
  expect(text).toContain('Copyright Node.js contributors');
  for (const [name, version] of Object.entries(dependencies)) {
    expect(text).toContain(`\n${name} ${version} (`);
  }
});
