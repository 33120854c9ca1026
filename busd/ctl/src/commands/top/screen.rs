//! `top` on a terminal. The terminal is put back on every way out: a return, an error, a panic or a signal.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Alignment, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};
use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::{SIGHUP, SIGQUIT};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::sample::{MEMBER_HEADINGS, Order, PEER_HEADINGS, Sample};
use crate::output;

const KEYS: &str = "Sort: m b r w g   Tab: tables   Space: pause   q: quit";

/// Figures have at least this width, so that the columns stay where they are.
const FIGURE: usize = 5;
const WIDEST: usize = 20;

#[derive(Clone, Copy)]
enum Tables {
    Both,
    Peers,
    Members,
}

pub struct Screen {
    terminal: DefaultTerminal,
    sample: Option<Sample>,
    order: Order,
    tables: Tables,
    is_paused: bool,
}

impl Screen {
    pub fn open(order: Order) -> Result<Self> {
        // These cannot wait for the next batch: crossterm reads a terminal that has hung up for ever.
        let mut signals = Signals::new([SIGHUP, SIGQUIT]).context("cannot catch signals")?;
        let die = move || {
            signals.forever().try_for_each(|signal| {
                restore();
                emulate_default_handler(signal)
            })
        };
        thread::Builder::new().spawn(die).context("cannot start a thread")?;
        let terminal = ratatui::try_init().inspect_err(|_| restore());
        let terminal = terminal.context("cannot take over the terminal; try --batch")?;
        let mut screen = Self { terminal, sample: None, order, tables: Tables::Both, is_paused: false };
        screen.draw()?;
        Ok(screen)
    }

    pub fn show(&mut self, sample: Sample) -> Result<()> {
        if !self.is_paused {
            self.sample = Some(sample);
        }
        self.draw()
    }

    /// Acts on the keys that have been pressed, and on a change of size. Gives false to quit.
    pub fn take_keys(&mut self) -> Result<bool> {
        while event::poll(Duration::ZERO).context("cannot read the terminal")? {
            if let Event::Key(key) = event::read().context("cannot read the terminal")? {
                match key.code {
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(false),
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
                    KeyCode::Char('m') => self.order = Order::Messages,
                    KeyCode::Char('b') => self.order = Order::Bytes,
                    KeyCode::Char('r') => self.order = Order::Recipients,
                    KeyCode::Char('w') => self.order = Order::Wakeups,
                    KeyCode::Char('g') => self.order = Order::Got,
                    KeyCode::Char(' ') => self.is_paused = !self.is_paused,
                    KeyCode::Tab => {
                        self.tables = match self.tables {
                            Tables::Both => Tables::Peers,
                            Tables::Peers => Tables::Members,
                            Tables::Members => Tables::Both,
                        }
                    }
                    _ => {}
                }
            }
            self.draw()?;
        }
        Ok(true)
    }

    fn draw(&mut self) -> Result<()> {
        let Self { terminal, sample, order, tables, is_paused } = self;
        let draw = |frame: &mut Frame| {
            let [peers, members] = match tables {
                Tables::Both => [Fill(1), Fill(1)],
                Tables::Peers => [Fill(1), Length(0)],
                Tables::Members => [Length(0), Fill(1)],
            };
            let [summary, status, peers, members] =
                Layout::vertical([Length(1), Length(1), peers, members]).areas(frame.area());
            let Some(sample) = sample else { return frame.render_widget("Listening...", summary) };
            sample.sort(*order);
            frame.render_widget(sample.summary(), summary);
            let alarm = if sample.lost > Some(0) { Style::new().reversed() } else { Style::new() };
            let hint = if *is_paused { "Paused. Space goes on".bold() } else { KEYS.dim() };
            let line = Line::from(vec![Span::styled(sample.losses(), alarm), "   ".into(), hint]);
            frame.render_widget(line, status);
            table(frame, peers, PEER_HEADINGS, *order as usize, sample.peer_rows());
            let sorted = if *order == Order::Got { Order::Messages } else { *order };
            table(frame, members, MEMBER_HEADINGS, sorted as usize, sample.member_rows());
        };
        terminal.draw(draw).map(drop).context("cannot draw on the terminal")
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    // A terminal that has hung up needs nothing.
    if io::stdout().is_terminal() {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    }
}

/// Draws the rows that fit, under a blank line and the headings. The last column takes the room that is left.
fn table<const N: usize>(
    frame: &mut Frame,
    area: Rect,
    headings: [&'static str; N],
    sorted: usize,
    rows: impl Iterator<Item = [String; N]>,
) {
    let cell = |(text, heading): (&str, &str)| {
        let alignment = if heading.starts_with('>') { Alignment::Right } else { Alignment::Left };
        Line::from(output::printable(text)).alignment(alignment)
    };
    let line = |row: [String; N]| row.iter().map(String::as_str).zip(headings).map(cell).collect::<Vec<_>>();
    let rows: Vec<_> = rows.take(area.height.into()).map(line).collect();
    let mut titles = line(headings.map(|heading| heading.trim_start_matches('>').to_owned()));
    let widths: Vec<_> = (0..N - 1)
        .map(|column| rows.iter().chain([&titles]).filter_map(|row| row.get(column)).map(Line::width).max())
        .map(|width| Length(width.unwrap_or(0).clamp(FIGURE, WIDEST).try_into().unwrap_or(0)))
        .chain([Fill(1)])
        .collect();
    if let Some(title) = titles.get_mut(sorted) {
        title.style = Style::new().reversed();
    }
    let header = Row::new(titles).bold().top_margin(1);
    frame.render_widget(Table::new(rows.into_iter().map(Row::new), widths).header(header), area);
}
