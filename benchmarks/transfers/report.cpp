#include "transfers/report.hpp"

#include <ostream>

#include <memlane/transfer_settings.hpp>

#include "transfers/targets.hpp"
#include "writers/json.hpp"
#include "writers/machine.hpp"
#include "writers/table.hpp"

namespace memlane::bench::transfers {
namespace {

constexpr int kFormatVersion = 1;

std::optional<double> gigabytes_per_second(std::size_t bytes, std::optional<double> seconds) {
  return seconds ? std::optional(static_cast<double>(bytes) / *seconds / 1e9) : std::nullopt;
}

std::optional<double> seconds_of(const RouteTime& route) {
  return route.samples > 0 ? std::optional(route.seconds) : std::nullopt;
}

std::vector<std::string> route_names(std::span<const Point> points) {
  std::vector<std::string> names;
  for (const Point& point : points) {
    for (const RouteTime& route : point.routes) {
      if (std::ranges::count(names, route.name) == 0) names.push_back(route.name);
    }
  }
  return names;
}

TableRow point_row(const Point& point, const std::vector<std::string>& names) {
  TableRow row = {point.name, size_text(point.bytes)};
  std::string samples;
  for (const std::string& name : names) {
    const auto route = std::ranges::find(point.routes, name, &RouteTime::name);
    if (route == point.routes.end()) {
      row.emplace_back("-");
      continue;
    }
    row.push_back(route->samples > 0 ? fixed(route->seconds * 1e6, 2) : "FAILED");
    samples += (samples.empty() ? "" : "/") + std::to_string(route->samples);
  }
  row.insert(row.end(), {fixed(gigabytes_per_second(point.bytes, point.peer_seconds()), 1),
                         fixed(gigabytes_per_second(point.bytes, point.memlane_seconds()), 1),
                         fixed(point.speedup(), 2), samples});
  if (must_keep_up(point) && point.is_behind()) row.emplace_back("BEHIND");
  return row;
}

void write_titled(const std::string& title, std::span<const Point> points, std::ostream& out) {
  if (points.empty()) return;
  const std::vector<std::string> names = route_names(points);
  TableRow head = {"case", "size"};
  for (const std::string& name : names) head.push_back(name + " us");
  head.insert(head.end(), {"peer GB/s", "GB/s", "speed-up", "samples"});
  std::vector<TableRow> rows = {head};
  for (const Point& point : points) rows.push_back(point_row(point, names));
  out << '\n' << title << '\n';
  write_table(rows, 1, out);
}

Json point_json(const Point& point) {
  std::vector<Json> routes;
  routes.reserve(point.routes.size());
  for (const RouteTime& route : point.routes) {
    routes.push_back(Json::object({{"name", route.name},
                                   {"peer", route.is_peer},
                                   {"seconds", seconds_of(route)},
                                   {"samples", route.samples},
                                   {"error", route.error.empty() ? Json() : Json(route.error)}}));
  }
  return Json::object({{"group", point.group},
                       {"case", point.name},
                       {"bytes", point.bytes},
                       {"routes", Json::array(routes)},
                       {"speedup", point.speedup()},
                       {"behind", must_keep_up(point) ? Json(point.is_behind()) : Json()}});
}

Json target_json(const Target& target) {
  return Json::object({{"figure", target.figure},
                       {"goal", target.goal},
                       {"measured", target.measured},
                       {"verdict", target.verdict}});
}

}  // namespace

void write_heading(const Results& results, std::ostream& out) {
  std::vector<TableRow> rows;
  rows.reserve(results.machine.size());
  for (const auto& [name, value] : results.machine) rows.push_back({name, value});
  rows.push_back({"copy threads", std::to_string(transfer_settings().threads.value_or(0))});
  rows.push_back({"sizes", "up to " + size_text(results.max_size) + ", in regions of " +
                               size_text(results.region_bytes)});
  out << "\nmachine\n";
  write_table(rows, 2, out);
  if (!results.on_gpu) {
    out << "No GPU is in use: 'device' is the CPU, and the cases with pinned or managed memory are "
           "skipped.\n";
  }
  out.flush();
}

void write_points(std::span<const Point> points, std::ostream& out) {
  if (!points.empty()) write_titled(points.front().group, points, out);
}

void write_summary(const Results& results, std::ostream& out) {
  for (const std::string group : {"two-cores", "sweep"}) {
    std::vector<Point> behind;
    for (const Point& point : results.points) {
      if (point.group == group && point.is_behind()) behind.push_back(point);
    }
    write_titled("behind in " + group, behind, out);
  }
  if (!results.failures.empty()) out << "\nfailures\n";
  for (const std::string& failure : results.failures) out << "  " << failure << '\n';

  std::vector<TableRow> rows = {{"figure", "goal", "measured", "verdict"}};
  for (const Target& target : TargetJudge(results).targets()) {
    rows.push_back({target.figure, target.goal, target.measured, target.verdict});
  }
  out << "\ntargets\n";
  write_table(rows, 4, out);
  out.flush();
}

void write_json(const Results& results, std::ostream& out) {
  const Json settings = Json::object({{"max_size", results.max_size},
                                      {"region_bytes", results.region_bytes},
                                      {"copy_threads", transfer_settings().threads},
                                      {"ring_bytes", transfer_settings().ring_bytes}});
  const auto text = [](const std::string& failure) { return Json(failure); };
  const Json report =
      Json::object({{"format", std::string("memlane_transfers")},
                    {"version", kFormatVersion},
                    {"machine", machine_json(results.machine)},
                    {"settings", settings},
                    {"points", array_of(results.points, point_json)},
                    {"pinned_requested_bytes", results.pinned_requested_bytes},
                    {"pinned_reserved_bytes", results.pinned_reserved_bytes},
                    {"idle_cores", results.idle_cores},
                    {"targets", array_of(TargetJudge(results).targets(), target_json)},
                    {"failures", array_of(results.failures, text)}});
  out << report.text() << '\n';
}

}  // namespace memlane::bench::transfers
